"""Fair share through each middleware and the gate. `tests/fair_share` has how it divides a load."""

import asyncio
import socket
import threading
import time

import pytest

from limitgate import Limiter, Policy, PolicyError, asgi, wsgi
from tests.support.adapters import (
    PROXY,
    A,
    B,
    WsgiAdapter,
    call_asgi,
    call_wsgi,
    http_scope,
    wsgi_environ,
)
from tests.support.fake_gate import FakeGate, responses_in
from tests.support.servers import wait_until

GET = b"GET / HTTP/1.1\r\nHost: x\r\n\r\n"
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
STREAM = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\na"
SHARE = {"algorithm": "fair-share", "limit": None, "window": None}
applies = pytest.mark.needs("matching", "response")


def share(**fields):
    return Policy("backend", algorithm="fair-share", **fields)


def figure(limiter, name):
    [line] = [
        each for each in limiter.metrics().splitlines() if each.startswith(f"limitgate_{name}")
    ]
    return float(line.rpartition(" ")[2])


def load(limiter):
    return figure(limiter, "fair_share_in_flight"), figure(limiter, "fair_share_queued")


def occupy(limiter):
    """Takes a slot until the result is closed."""

    def app(environ, start_response):
        start_response("200 OK", [])
        return iter([b"a"])

    return wsgi.RateLimitMiddleware(app, limiter=limiter)(wsgi_environ(peer=B), lambda *_: None)


@applies
@pytest.mark.parametrize("limit", [None, 1])
def test_a_backend_that_keeps_up_refuses_nobody_and_shows_no_figures(adapter, limit):
    server = adapter(SHARE | {"limit": limit})
    responses = [server.send(headers={"X-Want-Status": str(status)}) for status in (200, 500) * 20]
    assert [each.status for each in responses] == [200, 500] * 20
    assert not any("X-RateLimit-Limit" in each for each in responses)
    assert load(server.limiter) == (0, 0)
    assert figure(server.limiter, 'requests_total{policy="p0",outcome="allowed"') == 40


@applies
def test_a_request_that_is_shed_gets_503_and_is_charged_to_no_policy(adapter):
    server = adapter(SHARE | {"limit": 1, "max_wait": "20ms"}, {"limit": 5})
    held = occupy(server.limiter)
    shed = server.send()
    assert (shed.status, shed["Retry-After"], shed.json()["policy"]) == (503, "1", "p0")
    assert "X-RateLimit-Limit" not in shed
    assert figure(server.limiter, 'requests_total{policy="p0",outcome="limited"') == 1
    held.close()
    assert server.send()["X-RateLimit-Remaining"] == "4"
    assert (server.calls, load(server.limiter)) == (1, (0, 0))


@applies
@pytest.mark.one_store
@pytest.mark.parametrize("dialect", ["x-ratelimit", "ietf", "draft-6", "draft-7", "openai"])
def test_a_request_is_shed_alike_under_each_dialect(adapter, dialect):
    server = adapter(SHARE | {"limit": 1, "max_wait": "1ms"}, headers=dialect, cors_origins="*")
    held = occupy(server.limiter)
    shed = server.send(headers={"Origin": "https://a.test"})
    held.close()
    assert (shed.status, shed["Retry-After"]) == (503, "1")
    error = shed.json()["error"]
    assert error["code"] == "overloaded" if dialect == "openai" else error == "Service Unavailable"


@applies
def test_another_policy_refuses_at_once_and_no_slot_is_taken(adapter):
    server = adapter(SHARE | {"limit": 1, "max_wait": "1h"}, {"limit": 1})
    assert server.send().status == 200
    held = occupy(server.limiter)
    assert server.send().status == 429
    assert load(server.limiter) == (1, 0)
    held.close()


@applies
@pytest.mark.parametrize(("spent_meanwhile", "status"), [(1, 200), (2, 429)])
def test_what_has_queued_obeys_the_other_policies_when_it_passes(adapter, spent_meanwhile, status):
    server = adapter(SHARE | {"limit": 1, "max_wait": "1h"}, {"limit": 2})
    held = occupy(server.limiter)

    def meanwhile():
        wait_until(lambda: load(server.limiter) == (1, 1) and server.limiter.peek(A).remaining == 2)
        assert server.limiter.hit(A, cost=spent_meanwhile)
        held.close()

    (thread := threading.Thread(target=meanwhile)).start()
    assert server.send().status == status
    thread.join()
    assert (server.limiter.peek(A).remaining, load(server.limiter)) == (0, (0, 0))
    # The request that held the slot, the call, and the request that queued, once.
    assert figure(server.limiter, 'requests_total{policy="p1",outcome="allowed"') == 3


@applies
@pytest.mark.one_store
@pytest.mark.parametrize("mode", ["shadow", "off"])
def test_shadow_and_off_hold_nothing(adapter, mode):
    server = adapter(SHARE | {"limit": 1, "max_wait": "1h"}, mode=mode)
    held = occupy(server.limiter)
    assert server.send().status == 200
    getattr(held, "close", int)()


def test_the_short_form_needs_no_number_and_equal_middlewares_take_one_slot(middleware):
    assert middleware(algorithm="fair-share", key="header:X-API-Key").send().status == 200
    limiter = Limiter([share(limit=1, max_wait="10ms")])
    server = middleware(limiter=limiter)
    server.middleware = type(server.middleware)(server.middleware, limiter=limiter)
    assert server.statuses("/", "/") == [200, 200]


def test_an_app_that_raises_frees_its_slot(middleware):
    server = middleware(limiter=(limiter := Limiter([share()])))
    server.handler = lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        server.send()
    assert load(limiter) == (0, 0)


def test_under_asgi_a_light_key_overtakes_and_a_cancelled_waiter_leaves():
    served, limiter = [], Limiter([share(limit=1, max_wait="1h", key="header:K")])

    async def main():
        go = asyncio.Event()

        async def app(scope, receive, send):
            served.append(dict(scope["headers"])[b"k"])
            await go.wait()
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body"})

        limited, tasks = asgi.RateLimitMiddleware(app, limiter=limiter), []
        for key in ["heavy"] * 12 + ["light", "gone"]:
            tasks.append(asyncio.create_task(call_asgi(limited, http_scope(lines=[("K", key)]))))
            await asyncio.sleep(0)
        tasks.pop().cancel()
        await asyncio.sleep(0)
        assert load(limiter) == (1, 12)
        go.set()
        await asyncio.gather(*tasks)

    asyncio.run(main())
    assert served.index(b"light") <= 3
    assert (len(served), load(limiter)) == (13, (0, 0))


def test_a_websocket_holds_a_slot_only_for_its_handshake():
    limiter = Limiter([share(limit=1)])

    async def app(scope, receive, send):
        assert load(limiter) == (1, 0)
        await send({"type": "websocket.accept"})
        assert load(limiter) == (0, 0)

    scope = http_scope() | {"type": "websocket"}
    asyncio.run(call_asgi(asgi.RateLimitMiddleware(app, limiter=limiter), scope))


@pytest.mark.parametrize(("limit", "held"), [(None, 0), (1, 1)])
def test_at_the_gate_only_a_given_limit_covers_the_body(limit, held):
    gate = FakeGate(Limiter([share(limit=limit)]))
    (client := gate.connect()).send(GET)
    gate.backends[0].send(STREAM)
    assert load(gate.limiter) == (held, 0)
    client.half_close()
    assert gate.backends[0].closed
    assert load(gate.limiter) == (0, 0)


def test_at_the_gate_a_slot_outlasts_its_client_and_a_waiter_does_not():
    gate = FakeGate(Limiter([share(limit=1, max_wait="1h")]))
    gate.awaits_store = False
    first, second, third = clients = [gate.connect() for _ in range(3)]
    for client in clients:
        client.send(GET)
    first.hang_up()
    second.half_close()
    assert load(gate.limiter) == (1, 1)
    gate.backends[0].send(OK)
    gate.run()
    gate.backends[0].send(OK)
    assert [each.status for each in responses_in(third.take())] == [200]
    assert load(gate.limiter) == (0, 0)


@pytest.mark.parametrize("form", ["t={:.3f}", "{:.0f}000", "t={:.0f}000000"])
def test_a_trusted_proxy_tells_how_long_a_request_has_waited(form):
    server = WsgiAdapter(limiter=Limiter([share(max_wait=60)], trusted_proxies=[PROXY]))

    def status(waited_s, peer=PROXY):
        headers = {"X-Request-Start": form.format(time.time() - waited_s), "X-Forwarded-For": A}
        return server.send(peer=peer, headers=headers).status

    assert [status(0), status(61, peer=B), status(61), status(-99)] == [200, 200, 503, 200]
    for junk in ("", "soon", "t=nan", "inf", "-5", "0", "9" * 400):
        assert server.send(peer=PROXY, headers={"X-Request-Start": junk}).status == 200


@pytest.mark.parametrize(("trusted", "status"), [([], 200), (["unix"], 503)])
def test_gunicorn_on_a_unix_socket_behind_proxyfix(trusted, status):
    server = WsgiAdapter(limiter=Limiter([share(max_wait=60)], trusted_proxies=trusted))
    late = {"REMOTE_ADDR": A, "HTTP_X_REQUEST_START": f"t={time.time() - 61}"}
    with socket.socket(socket.AF_UNIX) as connection:
        environ = wsgi_environ() | late | {"gunicorn.socket": connection}
        assert call_wsgi(server.middleware, environ).status == status


def test_a_server_that_hides_its_queue_is_reported_once(logged, monkeypatch):
    monkeypatch.setattr("limitgate._http.backlog._log_no_sign._quiet_until", 0)
    server = WsgiAdapter(algorithm="fair-share")
    assert call_wsgi(server.middleware, wsgi_environ()).status == server.send().status == 200
    [record] = logged()
    assert "X-Request-Start" in record.getMessage()


def test_code_cannot_apply_it_and_applies_the_other_policy():
    limiter = Limiter([share(), Policy("rate", 1, 60)])
    assert [bool(limiter.hit("k")) for _ in range(2)] == [True, False]
    with pytest.raises(PolicyError, match="only the gate or a middleware"):
        limiter.hit("k", "Backend")
    with pytest.raises(PolicyError):
        Limiter([share()]).hit("k")


@pytest.mark.parametrize(
    ("fields", "place"),
    [
        ({"window": 60}, "window"),
        ({"limit": 0}, "limit"),
        ({"limit": len}, "limit"),
        ({"burst": 2}, "burst"),
        ({"ban": "1m"}, "ban"),
        ({"cost": 2}, "cost"),
        ({"count": [401]}, "count"),
        ({"key": "manual"}, "key"),
        ({"tiers": {"pro": {"limit": 4}}}, "tiers"),
        ({"tiers": {"pro": {"weight": 0}}}, "tiers.pro.weight"),
        ({"algorithm": None, "limit": 1, "window": 1, "tiers": {"pro": {"weight": 2}}}, "tiers"),
    ],
)
def test_fields_that_cannot_work_are_refused(fields, place):
    with pytest.raises(PolicyError) as raised:
        Policy(**{"name": "backend", "algorithm": "Fair_Share"} | fields)
    assert [fault.place for fault in raised.value.faults] == [place]
