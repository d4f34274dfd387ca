"""The gate's processor time for a call to a language model, beside a policy that reads no body."""

import contextlib
import json
from collections.abc import Iterator

from benchmarks.harness import Row
from benchmarks.proxies import Bench, wrk
from tests.support.llm import CHAT_USAGE, events

_ASKED = {"model": "big-1", "max_tokens": 1}
_CHUNK = {
    "id": "chatcmpl-1",
    "choices": [{"index": 0, "delta": {"content": "word"}}],
    "usage": None,
}
_ANSWERS = {
    "whole.json": json.dumps(_CHUNK | {"usage": CHAT_USAGE["usage"]}).encode(),
    "completions": events(*[_CHUNK] * 20, CHAT_USAGE, "[DONE]"),
}
_POLICIES = {
    "`body:model`": {"key": "body:model"},
    "`tokens` and `prices`": {"cost": "tokens", "prices": {"big-*": {"input": 0.01, "output": 1}}},
}
#: A name, the answer, and the bytes of the prompt.
_CALLS = (
    ("a small call", "whole.json", 400),
    ("a stream of 20 events", "completions", 400),
    ("a prompt of 1 MB", "whole.json", 10**6),
    ("a prompt of 10 MB", "whole.json", 10**7),
)


def run() -> Iterator[Row]:
    with contextlib.ExitStack() as stack:
        bench = Bench(stack)
        for name, content in _ANSWERS.items():
            (bench.directory / name).write_bytes(content)
        plain = bench.gate()
        gates = {name: bench.gate(policy=policy) for name, policy in _POLICIES.items()}
        for call, answer, size in _CALLS:
            messages = [{"role": "user", "content": "word " * 40}] * (size // 200)
            asked = _ASKED | {"messages": messages, "stream": answer == "completions"}
            script = bench.directory / "post.lua"
            script.write_text(f'wrk.method = "POST"\nwrk.body = [==[{json.dumps(asked)}]==]\n')
            load = f"/open/llm/{answer}", "-s", str(script)
            connections = 64 if size < 1000 else 2
            base = wrk(plain, *load, connections=connections).cpu_us
            for name, gate in gates.items():
                ours = wrk(gate, *load, connections=connections).cpu_us
                yield Row(f"{name}: {call}", f"{ours:,.0f} µs", f"{base:,.0f} µs", base / ours)
