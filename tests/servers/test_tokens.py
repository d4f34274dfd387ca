"""Token budgets on a real gate and real servers, with the makers' own clients."""

import contextlib
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest

from tests.support.gates import Gate, cli, write_policies
from tests.support.llm import TEXT
from tests.support.servers import ROOT, Process, fetch, free_port, tally, wait_until

TOKENS = {"cost": "tokens", "limit": 10_000}
CHAT = {"model": "m", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 50}


@pytest.fixture
def model():
    port = free_port()
    command = (sys.executable, "-m", "uvicorn", "tests.support.llm:app", "--port", port)
    with Process(*command, "--timeout-graceful-shutdown", 1, port=port, cwd=ROOT) as server:
        server.url = f"http://127.0.0.1:{port}"
        yield server


def used(gate, policy="p0", key="127.0.0.1"):
    counters = json.loads(cli("show", gate.file, key, "--json").stdout)["counters"]
    return next(each["used"] for each in counters if each["policy"] == policy)


def sample(name):
    return {"extra_headers": {"X-Sample": name}}


def test_the_official_clients(start_gate, model, store_settings):
    gate = start_gate(TOKENS, upstream=model.url, workers=2, headers="openai", **store_settings)
    client = openai.OpenAI(base_url=f"{gate.url}/v1", api_key="k", max_retries=0)
    assert client.chat.completions.create(**CHAT).choices[0].message.content == TEXT
    stream = client.chat.completions.create(**CHAT, stream=True, **sample("chat stream"))
    assert [each.choices[0].delta.content for each in stream] == [TEXT, TEXT]
    asking = {"stream": True, "stream_options": {"include_usage": True}, **sample("chat stream")}
    assert list(client.chat.completions.create(**CHAT, **asking))[-1].usage.total_tokens == 107
    prompt = {"model": "m", "input": "Hello"}
    assert client.responses.create(**prompt, **sample("response")).output_text == TEXT
    stream = client.responses.create(**prompt, stream=True, **sample("response stream"))
    assert list(stream)[-1].response.usage.total_tokens == 107
    assert client.embeddings.create(**prompt, **sample("embedding")).data[0].embedding == [0.5]
    with pytest.raises(openai.RateLimitError, match="less than this request needs"):
        client.chat.completions.create(**CHAT | {"max_tokens": 20_000})

    messages = anthropic.Anthropic(base_url=gate.url, api_key="k", max_retries=0).messages
    assert messages.create(**CHAT, **sample("message")).content[0].text == TEXT
    with messages.stream(**CHAT, **sample("message stream")) as stream:
        assert stream.get_final_message().usage.output_tokens == 7
    assert used(gate) == 7 * 107 + 100


def test_a_hundred_parallel_streams_on_two_workers_keep_to_the_budget(
    start_gate, model, store_settings
):
    """Each reserves 97 for its prompt and 7 for its answer, and uses 107."""
    gate = start_gate(TOKENS | {"limit": 40 * 104}, upstream=model.url, workers=2, **store_settings)
    body = json.dumps({"prompt": "word" * 97, "max_tokens": 7, "stream": True})
    headers = {"X-Sample": "chat stream", "X-Hold": "1"}
    with ThreadPoolExecutor(100) as pool:
        calls = [
            pool.submit(fetch, gate.port, "/v1/completions", "POST", headers, body)
            for _ in range(100)
        ]
        wait_until(lambda: gate.requests("p0", "allowed") + gate.requests("p0", "limited") == 100)
        fetch(model.port, "/release")
        assert tally(call.result() for call in calls) == {200: 40, 429: 60}
    assert fetch(gate.port, "/v1/completions", "POST", headers, body).status == 429


def test_the_example(tmp_path, model):
    (file := tmp_path / "p.json").write_text((ROOT / "examples/llm/policies.json").read_text())
    assert "warning" not in (done := cli("check", file)).stdout + done.stderr
    with Gate(file, "--upstream", model.url, env={"LIMITGATE_STORE": tmp_path.as_uri()}) as gate:
        client = openai.OpenAI(base_url=f"{gate.url}/v1", api_key="k", max_retries=0)
        asked = CHAT | {"model": "big-1", "stream": True} | sample("chat stream")
        assert len(list(client.chat.completions.create(**asked))) == 2
        messages = anthropic.Anthropic(base_url=gate.url, api_key="k", max_retries=0).messages
        messages.create(**CHAT | {"model": "big-1"}, **sample("message"))
        assert used(gate, "spend", "Bearer k") == 2 * 230


APPS = {
    "uvicorn --port {port} app:app": """
from limitgate import Limiter
from limitgate.asgi import RateLimitMiddleware
from fastapi import FastAPI, Request
from fastapi.middleware.gzip import GZipMiddleware

app = FastAPI()
app.add_middleware(GZipMiddleware, minimum_size=1)
app.add_middleware(RateLimitMiddleware, limiter=Limiter.from_file("p.json"))

@app.post("/completions")
async def complete(request: Request):
    return {"got": await request.json(), "usage": {"total_tokens": 9}}
""",
    "gunicorn -b 127.0.0.1:{port} app:app": """
from limitgate import Limiter
from limitgate.wsgi import RateLimitMiddleware
from flask import Flask, request

app = Flask(__name__)
app.wsgi_app = RateLimitMiddleware(app.wsgi_app, limiter=Limiter.from_file("p.json"))
app.post("/completions")(lambda: {"got": request.json, "usage": {"total_tokens": 9}})
""",
}


@pytest.mark.parametrize("command", APPS)
def test_the_middlewares_with_long_and_chunked_bodies(tmp_path, command):
    (tmp_path / "app.py").write_text(APPS[command])
    file = write_policies(tmp_path / "p.json", TOKENS | {"limit": 10**6}, max_body="1m")
    port, headers = free_port(), {"Content-Type": "application/json", "Accept-Encoding": "gzip"}
    asked = {"prompt": "word" * 100_000, "stream": True}
    body, words = json.dumps(asked).encode(), command.format(port=port).split()
    with Process(sys.executable, "-m", *words, port=port, cwd=tmp_path) as server:
        server.file = file
        for sent in body, iter([body[:9], body[9:]]):
            got = fetch(port, "/completions", "POST", headers, sent).json()["got"]
            assert got == asked | {"stream_options": {"include_usage": True}}
        with contextlib.suppress(ConnectionError):  # A server may close before it has read it all.
            assert fetch(port, "/completions", "POST", headers, body * 3).status == 413
        assert used(server) == 18
