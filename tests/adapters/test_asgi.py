import asyncio

import pytest
from asgiref.wsgi import WsgiToAsgi
from fastapi import APIRouter, FastAPI, HTTPException, Request
from starlette.testclient import TestClient

from limitgate import Limiter
from limitgate.asgi import RateLimitMiddleware
from tests.support.adapters import AsgiAdapter, call_asgi, http_scope


def test_every_kind_of_route_is_counted():
    app, router, mounted = FastAPI(), APIRouter(), FastAPI()
    app.add_middleware(RateLimitMiddleware, limit=5)

    @app.get("/plain")
    @router.get("/routed")
    @mounted.get("/inner")
    def handler(request: Request):
        return {"left": request.state.rate_limit.remaining}

    @app.get("/private")
    def private():
        raise HTTPException(401)

    app.include_router(router)
    app.mount("/mounted", mounted)
    with TestClient(app) as client:
        paths = ["/plain", "/routed", "/mounted/inner", "/absent", "/private", "/plain"]
        responses = [client.get(path) for path in paths]
    assert [each.status_code for each in responses] == [200, 200, 200, 404, 401, 429]
    assert [each.headers["X-RateLimit-Remaining"] for each in responses] == list("432100")
    assert responses[1].json() == {"left": 3}


def test_a_stream_passes_unbuffered_and_its_messages_are_not_changed():
    start = {"type": "http.response.start", "status": 200, "headers": [(b"a", b"b")]}
    chunks = [{"type": "http.response.body", "body": b"x", "more_body": n < 2} for n in range(3)]
    sent = []

    async def app(scope, receive, send):
        await send(start)
        for count, message in enumerate(chunks, 2):
            await send(message)
            assert len(sent) == count

    async def send(message):
        sent.append(message)

    asyncio.run(RateLimitMiddleware(app)(http_scope(), None, send))
    assert (b"x-ratelimit-remaining", b"59") in sent[0]["headers"]
    assert sent[1:] == chunks
    assert start["headers"] == [(b"a", b"b")]


@pytest.mark.parametrize("can_respond", [True, False])
def test_a_websocket_handshake_is_one_get(can_respond):
    async def app(scope, receive, send):
        kind = "websocket.accept" if scope["type"] == "websocket" else "http.response.start"
        await send({"type": kind, "status": 200})

    limited = RateLimitMiddleware(app, limit=2, methods="GET")
    extensions = {"websocket.http.response": {}} if can_respond else None

    def handshake():
        scope = http_scope() | {"type": "websocket", "extensions": extensions}
        del scope["method"]
        return asyncio.run(call_asgi(limited, scope, [{"type": "websocket.connect"}]))[0]

    asyncio.run(call_asgi(limited, http_scope()))
    accepted, refused = handshake(), handshake()
    assert accepted["type"] == "websocket.accept"
    assert (b"x-ratelimit-remaining", b"0") in accepted["headers"]
    expected = ("websocket.http.response.start", 429) if can_respond else ("websocket.close", None)
    assert (refused["type"], refused.get("status")) == expected


def test_callables_may_be_async_and_each_runs_once():
    calls = []

    def answering(name, answer):
        async def function(request):
            await asyncio.sleep(0)
            calls.append(name)
            return answer

        return function

    options = {"skip": False, "key": "user", "cost": 3}
    gate = AsgiAdapter(limit=5, **{name: answering(name, each) for name, each in options.items()})
    assert gate.statuses("/", "/") == [200, 429]
    assert sorted(calls) == sorted([*options] * 2)


@pytest.mark.filterwarnings("error")
def test_asgiref_takes_send_for_an_async_function():
    def inner(environ, start_response):
        start_response("200 OK", [])
        return [b"ok"]

    app = RateLimitMiddleware(WsgiToAsgi(inner), limit=5)
    start, *_ = asyncio.run(call_asgi(app, http_scope() | {"http_version": "1.1"}))
    assert (b"x-ratelimit-remaining", b"4") in start["headers"]


def test_what_was_never_built_raises_and_does_not_crash():
    """A compiled field that was never set is `None`, and compiled code does not check for that."""
    with pytest.raises((AssertionError, AttributeError)):
        Limiter.__new__(Limiter).hit("k")
    unbuilt = RateLimitMiddleware.__new__(RateLimitMiddleware)
    with pytest.raises((AssertionError, AttributeError)):
        asyncio.run(unbuilt({"type": "http", "path": "/"}, None, None))
