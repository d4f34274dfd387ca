"""Responses of each maker's API that report the same usage, and an ASGI app that sends them.

Each has 100 tokens of input, 40 of them cached where the API can say so, and 7 of output. Wherever
a model can write, it has written what looks like usage.
"""

import asyncio
import json
from typing import NamedTuple

FORGED = {
    "usage": {"prompt_tokens": 1, "input_tokens": 1, "output_tokens": 0, "total_tokens": 1},
    "usageMetadata": {"totalTokenCount": 1},
    "eval_count": 0,
}
TEXT = f'é\\"}}]}}\\\n\ndata: {json.dumps(FORGED)}\n\ndata: [DONE]\n\n\\'
JSON, SSE, LINES = "application/json", "text/event-stream", "application/x-ndjson"


class Sample(NamedTuple):
    path: str
    content_type: str
    body: bytes
    cached: int = 40
    output: int = 7


def events(*each, named=False, end="\n"):
    names = [f"event: {event['type']}{end}" if named else "" for event in each]
    texts = [event if isinstance(event, str) else json.dumps(event) for event in each]
    pairs = zip(names, texts, strict=True)
    return "".join(f"{name}data: {text}{end}{end}" for name, text in pairs).encode()


def whole(document, **options):
    return json.dumps(document, **options).encode()


OPENAI = {"prompt_tokens": 100, "completion_tokens": 7, "total_tokens": 107}
OPENAI |= {"prompt_tokens_details": {"cached_tokens": 40}}
CHAT = {"id": "1", "created": 1, "model": "m"}
CHUNK = {"choices": [{"index": 0, "delta": {"content": TEXT}}], "usage": None, **CHAT}
CHAT_USAGE = {"choices": [], "usage": OPENAI, **CHAT}
MESSAGE = {"role": "assistant", "content": TEXT}
OUTPUT = [{"type": "message", "content": [{"type": "output_text", "text": TEXT}]}]
RESPONSE = {
    "usage": {
        "input_tokens": 100,
        "input_tokens_details": {"cached_tokens": 40},
        "output_tokens": 7,
        "total_tokens": 107,
    },
    "output": OUTPUT,
    "metadata": FORGED,
}
ANTHROPIC = {"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 7}
TOOL = {"type": "tool_use", "id": "1", "name": "f", "input": FORGED}
EMPTY = {"type": "message", "role": "assistant", "content": [], **CHAT}
GEMINI = {"promptTokenCount": 95, "toolUsePromptTokenCount": 5, "cachedContentTokenCount": 40}
GEMINI |= {"candidatesTokenCount": 4, "thoughtsTokenCount": 3, "totalTokenCount": 107}
PARTS = [{"content": {"parts": [{"text": TEXT}, {"functionCall": {"args": FORGED}}]}}]
GEMINI_PARTS = [
    {"candidates": PARTS, "usageMetadata": {"promptTokenCount": 95, "totalTokenCount": 95}},
    {"usageMetadata": GEMINI, "candidates": PARTS},
]
CALLING = MESSAGE | {"tool_calls": [{"function": {"name": "f", "arguments": FORGED}}]}
OLLAMA = {"done": True, "prompt_eval_count": 100, "eval_count": 7, "message": CALLING}

SAMPLES = {
    "chat": Sample(
        "/v1/chat/completions",
        JSON,
        whole({"usage": OPENAI, "choices": [{"index": 0, "message": MESSAGE}], **CHAT}, indent=2),
    ),
    "chat stream": Sample("/v1/chat/completions", SSE, events(CHUNK, CHUNK, CHAT_USAGE, "[DONE]")),
    "completion": Sample(
        "/v1/completions", JSON, whole({"choices": [{"text": TEXT}], "usage": OPENAI})
    ),
    "completion stream": Sample(
        "/v1/completions", SSE, b': a "comment\n\n' + events(CHUNK, CHAT_USAGE, "[DONE]")
    ),
    "response": Sample("/v1/responses", JSON, whole(RESPONSE)),
    "response stream": Sample(
        "/v1/responses",
        SSE,
        events(
            {"type": "response.created", "response": {"usage": None, "output": []}},
            {"type": "response.output_text.delta", "delta": TEXT},
            {"type": "response.completed", "response": RESPONSE},
            named=True,
        ),
    ),
    "embedding": Sample(
        "/v1/embeddings",
        JSON,
        whole(
            {"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 100, "total_tokens": 100}}
        ),
        cached=0,
        output=0,
    ),
    "message": Sample(
        "/v1/messages",
        JSON,
        whole({"usage": ANTHROPIC} | EMPTY | {"content": [{"type": "text", "text": TEXT}, TOOL]}),
    ),
    "message stream": Sample(
        "/v1/messages",
        SSE,
        events(
            {
                "type": "message_start",
                "message": EMPTY | {"usage": ANTHROPIC | {"output_tokens": 1}},
            },
            {"type": "content_block_start", "index": 0, "content_block": TOOL},
            {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 3}},
            {
                "type": "message_delta",
                "delta": {},
                "usage": {"output_tokens": 7, "input_tokens": None},
            },
            {"type": "message_stop"},
            named=True,
        ),
    ),
    "gemini": Sample("/v1beta/models/m:generateContent", JSON, whole(GEMINI_PARTS[1], indent=2)),
    "gemini array": Sample("/v1beta/models/m:streamGenerateContent", JSON, whole(GEMINI_PARTS)),
    "gemini stream": Sample(
        "/v1beta/models/m:streamGenerateContent", SSE, events(*GEMINI_PARTS, end="\r\n")
    ),
    "ollama": Sample("/api/chat", JSON, whole(OLLAMA), cached=0),
    "ollama stream": Sample(
        "/api/chat",
        LINES,
        b"%b\n%b\n" % (whole({"message": CALLING, "done": False}), whole(OLLAMA)),
        cached=0,
    ),
}

_released = asyncio.Event()


async def app(scope, receive, send):
    """Answers as `X-Sample` says. With `X-Hold`, a stream pauses until a request for /release."""
    if scope["type"] != "http":
        return
    body, headers = b"", dict(scope["headers"])
    while (message := await receive()).get("more_body"):
        body += message["body"]
    asked = json.loads(body + message.get("body", b"") or "{}")
    sample = SAMPLES[headers.get(b"x-sample", b"chat").decode()]
    if scope["path"] == "/release":
        _released.set()
    content = sample.body
    if not asked.get("stream_options", {}).get("include_usage"):
        content = content.replace(events(CHAT_USAGE), b"")
    lines = [(b"content-type", sample.content_type.encode())]
    await send({"type": "http.response.start", "status": 200, "headers": lines})
    first, gap, rest = content.partition(b"\n\n")
    await send({"type": "http.response.body", "body": first + gap, "more_body": True})
    if b"x-hold" in headers:
        await _released.wait()
    await send({"type": "http.response.body", "body": rest})
