"""Forks, greenlets, event loops and distance are no outage."""

import asyncio
import os
import sys
import textwrap
import time

import pytest
import trio

from limitgate import Limiter
from limitgate._stores.redis.node import MOST_CONNECTIONS
from tests.support.gates import certificate
from tests.support.inside import snapshot
from tests.support.redis import STRICT, Redis, Relay, tls_options
from tests.support.servers import Process, fetch, free_port, in_parallel, need, python, tally

WSGI_APP = """
    from limitgate import Limiter
    limiter = Limiter("1000/hour", name="p", on_store_error="deny", store_timeout=10)
    limiter.hit("at import")

    def application(environ, start_response):
        cost = int(environ["PATH_INFO"][1:])
        start_response("200 OK", [])
        return [b"%d" % limiter.peek(f"key {cost}").remaining]
"""


def serving(tmp_path, app, store, *command, port):
    (tmp_path / "app.py").write_text(textwrap.dedent(app))
    environment = {"LIMITGATE_STORE": store, "PYTHONPATH": ":".join(sys.path)}
    return Process(*command, port=port, cwd=tmp_path, env=environment)


@pytest.mark.slow  # pip compiles uWSGI.
def test_workers_that_uwsgi_forks_get_their_own_verdicts(server, tmp_path):
    observer, port = server.observer("1000/hour", name="p"), free_port()
    for cost in range(200):
        observer.hit(f"key {cost}", cost=cost)
    options = ("--master", "--processes", 4, "--die-on-term", "--wsgi-file", "app.py")
    command = (need("uwsgi"), "--http-socket", f"127.0.0.1:{port}", *options)
    costs, before = iter(range(200)), server.connections_so_far()

    def is_right():
        cost = next(costs)
        return fetch(port, f"/{cost}").body == b"%d" % (1000 - cost)

    with serving(tmp_path, WSGI_APP, server.url, *command, port=port):
        assert all(in_parallel(200, is_right))
    assert server.connections_so_far() - before > 1


def test_a_burst_under_gunicorn_with_gevent_takes_few_connections_and_none_passes(server, tmp_path):
    app = """
        from limitgate.wsgi import RateLimitMiddleware

        def hello(environ, start_response):
            start_response("200 OK", [])
            return [b""]

        application = RateLimitMiddleware(hello, limit=100, window="1h")
    """

    async def burst():
        streams = [await asyncio.open_connection("127.0.0.1", port) for _ in range(900)]
        for _, writer in streams:
            writer.write(b"GET / HTTP/1.0\r\n\r\n")
        statuses = [(await reader.read())[9:12] for reader, _ in streams]
        for _, writer in streams:
            writer.close()
        return set(statuses)

    port, before = free_port(), server.connections_so_far()
    command = (sys.executable, "-m", "gunicorn", "-k", "gevent", "-b", f"127.0.0.1:{port}", "app")
    with serving(tmp_path, app, server.url, *command, port=port) as gunicorn:
        assert tally(in_parallel(101, lambda: fetch(port))) == {200: 100, 429: 1}
        assert asyncio.run(burst()) == {b"429"}
    assert server.connections_so_far() - before <= MOST_CONNECTIONS
    assert "Redis" not in gunicorn.output()


@pytest.mark.parametrize("maxclients", [30, 1])
def test_greenlets_keep_the_limit_on_a_server_with_few_connections(maxclients):
    code = """
        from gevent import monkey; monkey.patch_all()
        import gevent, sys
        from limitgate import Limiter
        limiter = Limiter("50/hour", store=sys.argv[1], on_store_error="deny", store_timeout=2)
        greenlets = [gevent.spawn(limiter.hit, "k") for _ in range(200)]
        print(sum(bool(each.get()) for each in greenlets))
    """
    with Redis("--maxclients", maxclients) as server:
        assert python(code, server.url) == "50"


def test_tls_and_a_password_80_ms_away_cause_no_outage(tmp_path):
    pem, port = certificate(tmp_path), free_port()
    with Redis(*tls_options(pem, port), password="pw"), Relay(port, round_trip_s=0.08) as relay:
        url = f"rediss://:pw@localhost:{relay.port}/1?ssl_ca_certs={pem}"
        limiter = Limiter("30/hour", store=url)
        assert sum(map(bool, in_parallel(40, lambda: limiter.hit("k"), threads=4))) == 30
        assert snapshot(limiter).store_errors == 0


def test_a_handshake_that_hangs_drops_no_working_connection(server):
    with Relay(server.port, round_trip_s=0.01) as relay:
        relay.ignores = range(1, 1000)
        url = f"{relay.url}?socket_connect_timeout=0.3"
        limiter = Limiter("40/hour", store=url, store_timeout=1, on_store_error="deny")
        assert sum(map(bool, in_parallel(80, lambda: limiter.hit("k"), threads=4))) == 40


def test_ten_thousand_queued_calls_wait_for_one_batch_before_their_own(server):
    async def queue(relay):
        limiter = Limiter("9000/hour", store=relay.url, **STRICT)
        await limiter.ahit("warm")
        relay.round_trip_s = 0.15
        first = asyncio.ensure_future(limiter.ahit("k"))
        await asyncio.sleep(0.01)
        began, busy = time.monotonic(), time.thread_time()
        decisions = await asyncio.gather(first, *(limiter.ahit("k") for _ in range(9999)))
        return sum(map(bool, decisions)), time.monotonic() - began, time.thread_time() - busy

    with Relay(server.port) as relay:
        passed, took_s, busy_s = asyncio.run(queue(relay))
    assert passed == 9000
    # Two round trips and the work, with room for a loaded machine. In turn, they would take 20.
    assert took_s < 1.5 + 4 * busy_s


def test_an_idle_loop_lets_go_of_a_connection_that_a_thread_takes_over(server):
    limiter = server.observer("1000/hour")

    async def main():
        for _ in range(50):
            await limiter.ahit("k")
            await asyncio.to_thread(limiter.hit, "k")
        await limiter.ahit("k")
        server.do("CLIENT", "KILL", "TYPE", "normal")
        busy = time.thread_time()
        await asyncio.sleep(0.2)
        assert time.thread_time() - busy < 0.05
        return await limiter.ahit("k")

    assert asyncio.run(main()).remaining == 898


def test_loops_that_come_and_go_leave_no_descriptor_open(server):
    limiter, counts = server.observer("1000/hour"), []
    for _ in range(30):
        asyncio.run(limiter.ahit("k"))
        counts.append(len(os.listdir("/dev/fd")))
    assert counts[-1] <= counts[1]


def test_trio_decides_and_releases_the_slots_of_cancelled_tasks(server):
    limiter = server.observer("2/hour", algorithm="concurrency")

    async def hold():
        async with limiter.reserve("k"):
            await trio.sleep_forever()

    async def main():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(hold)
            while (await limiter.apeek("k")).remaining == 2:
                await trio.sleep(0.01)
            nursery.start_soon(hold)  # This one is cancelled while Redis decides.
            nursery.cancel_scope.cancel()
        with trio.fail_after(20):
            while (await limiter.apeek("k")).remaining < 2:
                await trio.sleep(0.01)
        return [bool(await limiter.ahit("k")) for _ in range(3)]

    assert trio.run(main) == [True, True, False]


def test_hypercorn_on_trio(server, tmp_path):
    app = """
        from limitgate import Limiter, Policy
        from limitgate.asgi import RateLimitMiddleware

        async def hello(scope, receive, send):
            if scope["type"] == "lifespan":
                for _ in ("startup", "shutdown"):
                    await send({"type": (await receive())["type"] + ".complete"})
            else:
                await send({"type": "http.response.start", "status": 200})
                await send({"type": "http.response.body"})

        policies = [Policy("rate", 3, "1h"), Policy("slot", 1, "1h", algorithm="concurrency")]
        limiter = Limiter(policies, on_store_error="deny", store_timeout=10)
        app = RateLimitMiddleware(hello, limiter=limiter)
    """
    port = free_port()
    command = (sys.executable, "-m", "hypercorn", "-k", "trio", "-b", f"127.0.0.1:{port}", "app")
    with serving(tmp_path, app, server.url, *command, port=port):
        assert [fetch(port).status for _ in range(4)] == [200, 200, 200, 429]
