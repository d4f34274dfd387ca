"""A host refuses a client that it has just seen refused, without asking Redis again."""

import asyncio

import pytest

from limitgate import Limiter, Policy, RateLimited
from tests.support.inside import snapshot
from tests.support.redis import STRICT
from tests.support.servers import python


@pytest.fixture(autouse=True)
def as_in_production(monkeypatch):
    monkeypatch.setattr("limitgate._core.process.process.is_isolated", False)


@pytest.fixture
def host(server, clock):
    return lambda *policy, **fields: server.observer(Policy("p", *policy, **fields), clock=clock)


@pytest.mark.parametrize("hit", [Limiter.hit, lambda *call: asyncio.run(Limiter.ahit(*call))])
@pytest.mark.parametrize(
    "fields", [{}, {"ban": "2h"}, {"algorithm": "sliding-window"}, {"algorithm": "token-bucket"}]
)
def test_a_flood_costs_a_call_a_second_and_each_refusal_counts(server, clock, fields, hit):
    policies = [Policy("p", 1, "1h", **fields), Policy("all", 100, "1h")]
    limiter, reference = server.observer(policies, clock=clock), Limiter(policies, clock=clock)
    for _ in range(500):
        assert hit(limiter, "k", ["p", "all"]) == reference.hit("k", ["p", "all"])
        clock.advance(0.004)
    assert server.script_calls() < 8
    assert snapshot(limiter).requests == snapshot(reference).requests


def test_what_another_host_does_counts_within_a_second(host, clock):
    limiter, other = host(2, "1h"), host(2, "1h")
    with other.reserve("refunded", cost=2) as hold:
        other.hit("reset", cost=2)
        assert not limiter.hit("refunded") and not limiter.hit("reset")
        hold.refund(), other.reset("reset")
    clock.advance(1)
    assert limiter.hit("refunded") and limiter.hit("reset")


def test_what_this_host_does_counts_at_once(host):
    limiter = host(2, "1h")
    with limiter.reserve("k", cost=2) as hold:
        assert not limiter.hit("k")
        assert limiter.hit("k", limit=3)
        assert not limiter.hit("k")
        hold.refund()
    assert not limiter.hit("k", cost=2) and limiter.hit("k")
    assert not limiter.hit("k")
    limiter.reset("k")
    assert limiter.hit("k")


def test_no_cached_refusal_overtakes_a_refund_that_is_on_its_way(host):
    async def main(limiter):
        async with limiter.reserve("k") as hold:
            assert not await limiter.ahit("k")
            hold.refund()
            return await limiter.ahit("k")

    assert asyncio.run(main(host(1, "1h")))


@pytest.mark.slow
def test_a_reset_by_another_process_of_this_host_counts_at_once(server):
    code = f"""
        import subprocess, sys
        make = "from limitgate import Limiter; limiter = Limiter('1/hour', name='p', store=sys.argv[1], **{STRICT})"
        exec(make)
        reset = f"import sys; {{make}}; print(flush=True); input(); limiter.reset('k'); print()"
        pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        other = subprocess.Popen([sys.executable, "-uc", reset, sys.argv[1]], bufsize=0, **pipes)
        other.stdout.readline()
        passed = [bool(limiter.hit("k")) for _ in range(3)]
        other.stdin.write(b"\\n"), other.stdout.readline()
        print(passed, bool(limiter.hit("k")), other.wait())
    """  # noqa: E501
    assert python(code, server.url) == "[True, False, False] True 0"


def test_a_slot_that_another_host_frees_is_seen_at_once(host):
    limiter, other = (host(1, "1h", algorithm="concurrency") for _ in range(2))
    with other.reserve("k"), pytest.raises(RateLimited), limiter.reserve("k"):
        pass
    assert limiter.hit("k")


def test_a_refusal_under_one_policy_lets_another_begin_its_ban(server, clock):
    policies = [Policy("plain", 1, "1h"), Policy("banning", 1, "1m", ban="2h")]
    limiter = server.observer(policies, clock=clock)
    limiter.hit("k", ["plain", "banning"]), limiter.hit("k", "plain")
    assert limiter.hit("k", "banning").retry_after == 7200
    assert server.observer(policies, clock=clock).peek("k", "banning").retry_after == 7200
