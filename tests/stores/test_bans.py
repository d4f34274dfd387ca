"""Bans that code imposes, on every store."""

import asyncio

import pytest

from limitgate import Limiter, Policy, PolicyError
from limitgate._core.algorithms import ALGORITHMS


@pytest.mark.parametrize("own_ban", [None, 10])
def test_a_ban_holds_under_any_policy_for_its_own_length(make, clock, own_ban):
    limiter = make([Policy(name, 5, 60, algorithm=name, ban=own_ban) for name in ALGORITHMS])
    limiter.ban("k", "1h")
    clock.advance(600)
    for name in ALGORITHMS:
        assert limiter.hit("k", name).retry_after == limiter.peek("k", name).retry_after == 3000
        assert limiter.hit("other", name)
    clock.advance(3000)
    assert all(limiter.hit("k", name) for name in ALGORITHMS)


def test_unban_lifts_a_ban_and_keeps_the_usage(make):
    limiter = make([Policy("a", 5, "1h"), Policy("b", 5, "1h")])
    limiter.hit("k", ["a", "b"], cost=3)
    limiter.ban("k", "1d")
    limiter.unban("k", "a")
    assert limiter.hit("k", "a").remaining == 1 and not limiter.hit("k", "b")
    asyncio.run(limiter.aunban("k"))
    assert limiter.hit("k", "b").remaining == 1


def test_it_keeps_the_usage_and_spares_other_policies(make, clock):
    limiter = make([Policy("a", 5, "1h"), Policy("b", 5, "1h")])
    limiter.hit("k", "a", cost=3)
    asyncio.run(limiter.aban("k", 60, policy="a"))
    assert not limiter.hit("k", "a") and limiter.hit("k", "b")
    clock.advance(60)
    assert limiter.hit("k", "a").remaining == 1


def test_only_a_reset_shortens_it(make):
    limiter = make([Policy("p", 1, 60, ban=100), Policy("q", 1, 60)])
    with limiter.reserve("k", "p") as hold:
        assert limiter.hit("k", "p").retry_after == 100
        limiter.ban("k", 5, "p")
        assert limiter.hit("k", "p").retry_after == 100
        limiter.ban("k", 500)
        limiter.ban("k", 200)
        hold.refund()
    assert limiter.hit("k", "p").retry_after == 500
    limiter.reset("k")
    assert limiter.hit("k", ["p", "q"])


def test_a_bad_length_is_named():
    with pytest.raises(PolicyError, match='"soon" is not a duration'):
        Limiter("1/hour").ban("k", "soon")
