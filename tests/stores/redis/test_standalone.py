import asyncio
import time

import pytest
import uvloop

from limitgate import Limiter, Policy
from tests.support.redis import STRICT, Redis, Relay
from tests.support.servers import free_port, python


def remaining(limiter, key="k"):
    return limiter.hit(key).remaining


def test_a_decision_on_several_policies_is_one_command(server):
    limiter = Limiter("5/second; 50/minute; 500/hour", store=server.url, **STRICT)
    limiter.hit("warm")
    before = server.client.info("stats")["total_reads_processed"], server.script_calls()
    assert remaining(limiter) == 4
    assert server.client.info("stats")["total_reads_processed"] - before[0] == 3  # Two are INFO.
    assert server.script_calls() - before[1] == 1


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_the_decisions_of_one_turn_travel_together(server, run):
    limiter = Limiter("40/hour", store=server.url, **STRICT)

    async def together():
        return await asyncio.gather(*(limiter.ahit("k") for _ in range(64)))

    assert [each.allowed for each in run(together())] == [True] * 40 + [False] * 24
    assert server.script_calls() == 2  # The first is the connection's handshake.


def test_keys_are_hashed_namespaced_versioned_and_expire(server):
    policies = [Policy("by key", 1, 60, ban="1h"), Policy("slots", 1, 60, algorithm="concurrency")]
    limiter = Limiter(policies, store=server.url, namespace="shop{1}", **STRICT)
    for number in range(300):
        with limiter.reserve(f"secret{number}", ["by key", "slots"]):
            limiter.hit(f"secret{number}", "by key")
    for key in (keys := server.client.keys()):
        assert key.startswith(b"limitgate:1:shop%7B1%7D:")
        assert b"secret" not in key + (server.client.get(key) or b"")
        assert server.client.pttl(key) != -1
    assert len(keys) >= 300


def test_hosts_whose_clocks_differ_share_one_limit_and_one_reset(server):
    code = """
        import sys, time
        real, skew = time.time_ns, int(sys.argv[2]) * 10**9
        time.time_ns, time.time = lambda: real() + skew, lambda: (real() + skew) / 1e9
        from limitgate import Limiter
        decision = Limiter("2/minute", store=sys.argv[1], store_timeout=10).hit("k")
        print(decision.allowed, decision.reset_at)
    """
    answers = [python(code, server.url, skew).split() for skew in (0, 90, -90)]
    assert [allowed for allowed, _ in answers] == ["True", "True", "False"]
    assert len({reset for _, reset in answers}) == 1


def test_new_loops_and_forks_work_on_their_own_connections(server):
    code = """
        import asyncio, os, sys
        from limitgate import Limiter
        limiter = Limiter("1000/hour", store=sys.argv[1], on_store_error="deny", store_timeout=10)
        hit = lambda: (limiter.hit("k"), asyncio.run(limiter.ahit("k")))
        hit()
        child = os.fork()
        for _ in range(100):
            hit()
        if not child:
            os._exit(0)
        print(os.wait()[1], limiter.peek("k").remaining)
    """
    before = server.connections_so_far()
    assert python(code, server.url) == "0 598"
    assert server.connections_so_far() - before == 2


def test_a_flushed_script_or_a_closed_connection_loses_no_count(server):
    limiter = Limiter("9/hour", store=server.url, **STRICT)
    assert remaining(limiter) == 8
    server.do("SCRIPT", "FLUSH")
    assert remaining(limiter) == 7
    server.do("CLIENT", "KILL", "TYPE", "normal")
    time.sleep(0.01)
    assert remaining(limiter) == 6


def test_connections_that_turn_read_only_are_dropped_and_counting_resumes(server):
    with Redis() as promoted, Relay(server.port) as relay:
        limiter = Limiter("9/hour", store=relay.url, **STRICT)
        limiter.hit("k")
        server.do("REPLICAOF", "127.0.0.1", free_port())
        relay.target_port = promoted.port
        assert [remaining(limiter, "new"), remaining(limiter, "new")] == [8, 7]
        assert promoted.client.dbsize() == 1


def test_a_server_whose_clock_jumps_ahead_loses_no_count(server):
    limiter = Limiter("9/hour", store=server.url, **STRICT)
    limiter.hit("k")
    node = limiter._engine.store.remote._routes.get()._seeds[0]
    node._clock_start_us -= 3600 * 10**6
    assert [remaining(limiter), remaining(limiter)] == [7, 6]
