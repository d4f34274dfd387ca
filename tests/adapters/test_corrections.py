"""The fields that depend on a response, through every adapter."""

import asyncio

import pytest

from limitgate import Limiter, Policy, asgi, wsgi
from tests.support.adapters import A, B, call_asgi, call_wsgi, http_scope, wsgi_environ
from tests.support.fake_gate import FakeGate, responses_in
from tests.support.metrics import requests_by_policy


@pytest.mark.needs("response")
def test_only_the_listed_statuses_count(adapter):
    gate = adapter({"limit": 2, "count": [401, "5xx"], "ban": "1h"})
    sent = [
        gate.send(headers={"X-Want-Status": str(each)}) for each in (200, 404, 401, 200, 503, 200)
    ]
    assert [each.status for each in sent] == [200, 404, 401, 200, 503, 429]
    assert [each["X-RateLimit-Remaining"] for each in sent] == list("221100")
    assert sent[-1]["Retry-After"] == "3600"


@pytest.mark.parametrize(
    ("value", "left"), [("30", "70"), ("0", "100"), ("250", "0"), ("-1", "90"), ("x", "90")]
)
@pytest.mark.needs("response")
def test_a_response_header_settles_the_cost(adapter, value, left):
    gate = adapter({"limit": 100, "cost": 10, "cost_header": "X-Tokens"})
    assert (
        gate.send(headers={"X-Want-Header": f"x-tokens={value}"})["X-RateLimit-Remaining"] == left
    )


def test_tiers_by_list_and_by_function(adapter):
    tiers = {"pro": {"limit": 100}, "staff": {"limit": 999}}
    lists = {"pro": {"header:X-Key": ["paid"], "ip": [B]}}
    gate = adapter(
        {"limit": 5, "tiers": tiers, "tier": lambda request: request.arg("as")}, tiers=lists
    )
    sent = [
        gate.send(),
        gate.send(headers={"X-Key": "paid"}),
        gate.send(peer=B),
        gate.send("/?as=staff"),
    ]
    figures = [(each["X-RateLimit-Limit"], each["X-RateLimit-Remaining"]) for each in sent]
    assert figures == [("5", "4"), ("100", "98"), ("100", "99"), ("999", "996")]


def test_a_shadow_policy_never_shows(adapter):
    gate = adapter({"mode": "shadow", "ban": 5, "key": "arg:k"})
    for response in (gate.send(), gate.send("/?k=a&k=b")):
        assert response.status == 200
        assert "X-RateLimit-Limit" not in response
    assert requests_by_policy(gate.limiter.metrics())["p0"]["shadow_limited"] == 1


@pytest.mark.parametrize(
    "lines", [[("X-Key", "a"), ("X-Key", "b")], [("X-Key", "k" * 16_385)]], ids=["twice", "long"]
)
def test_a_shadow_policy_refuses_no_key(adapter, lines):
    gate = adapter({"mode": "shadow", "key": "header:X-Key"}, {"limit": 5})
    response = gate.send(headers=lines)
    assert (response.status, response["X-RateLimit-Remaining"]) == (200, "4")


def test_a_shadow_policy_refuses_no_cost(adapter):
    gate = adapter({"mode": "shadow", "cost": lambda request: int(request.arg("n"))})
    assert gate.statuses("/?n=-1", "/?n=2") == [200, 200]


def test_a_cost_that_cannot_pass_or_is_negative(adapter):
    gate = adapter({"limit": 5, "cost": lambda request: int(request.arg("n"))})
    never = gate.send("/?n=6")
    assert (never.status, never.json()["retry_after"], "Retry-After" in never) == (429, None, False)
    assert gate.statuses("/?n=-1", "/?n=5") == [400, 200]


@pytest.mark.needs("response")
def test_a_slot_is_free_once_the_response_has_ended(adapter):
    gate = adapter({"algorithm": "concurrency"})
    assert gate.statuses("/", "/") == [200, 200]
    with gate.limiter.reserve(A):
        assert gate.send()["Retry-After"] == "1"


@pytest.fixture
def one_slot(make):
    return make([Policy("p", 1, 60, algorithm="concurrency")])


@pytest.mark.parametrize("ending", ["raises", "outlives its client", "is cancelled"])
def test_asgi_releases_when_the_handler(one_slot, ending):
    async def scenario():
        running, gone = asyncio.Event(), asyncio.Event()

        async def app(scope, receive, send):
            assert not await one_slot.apeek(A)
            running.set()
            if ending == "raises":
                raise KeyError
            await receive()
            assert not await one_slot.apeek(A)

        async def receive():
            await gone.wait()
            return {"type": "http.disconnect"}

        task = asyncio.ensure_future(
            asgi.RateLimitMiddleware(app, limiter=one_slot)(http_scope(), receive, None)
        )
        await running.wait()
        gone.set() if ending == "outlives its client" else task.cancel()
        [outcome] = await asyncio.gather(task, return_exceptions=True)
        assert not isinstance(outcome, AssertionError) and await one_slot.apeek(A)

    asyncio.run(scenario())


def test_asgi_still_gives_the_handler_its_whole_body(one_slot):
    async def app(scope, receive, send):
        bodies = [(await receive())["body"] for _ in range(3)]
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"".join(bodies)})

    incoming = [{"type": "http.request", "body": b"%d" % n, "more_body": n < 2} for n in range(3)]
    limited = asgi.RateLimitMiddleware(app, limiter=one_slot)
    assert asyncio.run(call_asgi(limited, http_scope(), incoming))[1]["body"] == b"012"


def test_wsgi_releases_on_an_exception_or_an_early_close(one_slot):
    def app(environ, start_response):
        start_response("200 OK", [])
        return iter([b"a", b"b"]) if environ["PATH_INFO"] == "/" else {}["missing"]

    limited = wsgi.RateLimitMiddleware(app, limiter=one_slot)
    with pytest.raises(KeyError):
        call_wsgi(limited, wsgi_environ("/raise"))
    body = limited(wsgi_environ(), lambda *head: None)
    assert call_wsgi(limited, wsgi_environ()).status == 429
    body.close()
    assert one_slot.peek(A)


@pytest.mark.parametrize("leave", ["hang_up", "half_close"])
@pytest.mark.parametrize("end", ["answer", "begin a stream", "hang up", "time out", "stop"])
def test_the_gate_holds_the_slot_of_a_client_that_left_while_the_backend_works(leave, end):
    gate = FakeGate(Limiter("1/hour", algorithm="concurrency"))
    first, second = gate.connect(), gate.connect()
    first.send(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n")
    getattr(first, leave)()
    gate.wait(5)
    second.send(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n")
    assert [each.status for each in responses_in(second.take())] == [429]
    second.hang_up()
    [backend] = gate.backends
    assert not backend.closed
    if end == "hang up":
        backend.hang_up()
    elif end == "time out":
        gate.wait(60)
    elif end == "stop":
        gate.service.draining = True
        backend.act(first.protocol.abort)
    else:
        backend.send(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (end != "answer"))
    assert gate.limiter.peek(A)
    assert backend.closed == (end != "answer")
    assert not gate.service.connections.members
