"""Clients that leave while they wait, and holds that last until a response has ended."""

import asyncio
import socket

import fastapi
import flask
import pytest
from fastapi.responses import StreamingResponse

from limitgate import Limiter, Policy, asgi, wsgi
from limitgate._engine.queues import queues
from limitgate._engine.sleeper import Sleeper
from limitgate.fastapi import RateLimit
from limitgate.testing import FakeClock
from tests.support.adapters import A, call_asgi, call_wsgi, http_scope, wsgi_environ
from tests.support.fake_gate import FakeGate


@pytest.fixture
def queued():
    """A limiter on which the next request waits for `window`, and is charged to a quota."""

    def make(window="1h", **settings):
        pace = Policy("pace", 1, window, algorithm="leaky-bucket", max_wait="2h")
        (limiter := Limiter([pace, Policy("quota", 5, "1d")], **settings)).hit(A, "pace")
        return limiter

    yield make
    assert not queues.entries


@pytest.mark.parametrize("adapter", ["middleware", "route"])
def test_under_asgi_one_who_leaves_never_reaches_the_app(queued, adapter):
    limiter, app, calls = queued(), fastapi.FastAPI(), []
    limits = [RateLimit(limiter=limiter, policy=["pace", "quota"])] * (adapter == "route")
    app.add_api_route("/", lambda: calls.append(1), dependencies=limits)
    if adapter == "middleware":
        app.add_middleware(asgi.RateLimitMiddleware, limiter=limiter)
    incoming = [{"type": "http.request"}, {"type": "http.disconnect"}]
    asyncio.run(asyncio.wait_for(call_asgi(app, http_scope(), incoming), 20))
    assert not calls and limiter.peek(A, "quota").remaining == 5


def test_under_asgi_one_who_stays_keeps_its_body(queued):
    async def echo(scope, receive, send):
        body = (await receive())["body"] + (await receive())["body"]
        await fastapi.Response(body)(scope, receive, send)

    app = asgi.RateLimitMiddleware(echo, limiter=queued("50ms"))
    parts = [{"type": "http.request", "body": b"a", "more_body": more} for more in (True, False)]
    assert asyncio.run(call_asgi(app, http_scope(), parts))[1]["body"] == b"aa"


@pytest.mark.parametrize(("leaves", "status", "left"), [(True, 400, 5), (False, 200, 4)])
def test_under_gunicorn_likewise(queued, monkeypatch, leaves, status, left):
    limiter = queued(clock=FakeClock())
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(b"a body")
        monkeypatch.setattr(Sleeper, "block", lambda _: leaves and theirs.close())
        app = wsgi.RateLimitMiddleware(flask.Response("ok"), limiter=limiter)
        assert call_wsgi(app, wsgi_environ() | {"gunicorn.socket": ours}).status == status
    assert limiter.peek(A, "quota").remaining == left


def test_at_the_gate_likewise(queued):
    gate = FakeGate(limiter := queued())
    gate.awaits_store = False
    (client := gate.connect()).send(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n")
    gate.wait(600)
    assert limiter.peek(A, "quota").remaining == 5 and queues.entries and not client.written
    client.protocol.eof_received()
    gate.run()
    assert client.closed and not gate.backends
    assert limiter.peek(A, "quota").remaining == 5


@pytest.fixture
def work(new_store):
    slot = Policy("slot", 1, 60, key="manual", algorithm="concurrency")
    return Limiter([slot, Policy("tokens", 100, 60, key="manual")], **new_store())


KEYS = {"slot": "k", "tokens": "k"}


def left(limiter):
    return [each.remaining for each in limiter.usage(KEYS).values()]


@pytest.mark.parametrize("ending", ["ends", "client leaves"])
def test_a_hold_for_a_request_lasts_until_its_stream_has_ended(work, ending):
    app, go_on = fastapi.FastAPI(), asyncio.Event()
    app.add_middleware(asgi.RateLimitMiddleware, limiter=work)

    @app.get("/")
    async def answer(request: fastapi.Request):
        async def stream():
            try:
                yield b"first"
                await go_on.wait()
            finally:
                hold.settle({"tokens": 7})

        async with work.reserve(KEYS, cost={"tokens": 20}, request=request) as hold:
            return StreamingResponse(stream())

    async def five():
        inbox, sent = asyncio.Queue(), asyncio.Queue()
        first = asyncio.create_task(app(http_scope(), inbox.get, sent.put))
        assert (b"x-ratelimit-remaining", b"0") in (await sent.get())["headers"]
        others = [(await call_asgi(app, http_scope()))[0]["status"] for _ in range(4)]
        go_on.set() if ending == "ends" else inbox.put_nowait({"type": "http.disconnect"})
        await first
        await work.ausage(KEYS)  # A loop's calls reach the store in order.
        return others

    assert asyncio.run(five()) == [429] * 4
    assert left(work) == [1, 93]


def test_and_under_wsgi(work):
    app = flask.Flask(__name__)
    app.wsgi_app = wsgi.RateLimitMiddleware(app.wsgi_app, limiter=work)

    @app.get("/")
    def answer():
        def stream():
            try:
                yield from (b"first", b"second")
            finally:
                hold.settle(7)

        with work.reserve(KEYS, cost={"tokens": 20}, request=flask.request) as hold:
            return stream()

    body = app(wsgi_environ(), lambda *head: None)
    assert next(iter(body)) == b"first"
    assert (call_wsgi(app, wsgi_environ()).status, left(work)) == (429, [0, 80])
    body.close()
    assert left(work) == [1, 93]


def test_a_request_that_no_adapter_has_seen_is_an_error(work):
    with pytest.raises(RuntimeError, match="under limitgate's middleware or a route limit"):
        work.reserve(KEYS, request=fastapi.Request(http_scope()))
    assert left(work) == [1, 100]
