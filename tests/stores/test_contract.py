"""What every store must do, through the limiter's own calls."""

import asyncio
import math

import pytest

from limitgate import Policy, PolicyError

RATES = ["fixed-window", "sliding-window", "token-bucket"]


def hits(limiter, count, key="k", **options):
    return [limiter.hit(key, **options).allowed for _ in range(count)]


def one(limit, window=60, **fields):
    return [Policy("p", limit, window, **fields)]


def test_a_fixed_window_starts_at_the_first_request(make, clock):
    limiter, figures = make(one(2)), []
    clock.advance(7)
    start = clock.now
    for _ in range(3):
        decision = limiter.hit("k")
        figures.append(
            (bool(decision), decision.remaining, decision.reset_at, decision.retry_after)
        )
        clock.advance(10)
    assert figures == [
        (True, 1, start + 60, 0),
        (True, 0, start + 60, 0),
        (False, 0, start + 60, 40),
    ]
    clock.now = start + 60
    assert limiter.hit("k").remaining == 1


def test_the_sliding_window_weighs_the_previous_one(make, clock):
    limiter = make(one(10, algorithm="sliding-window"))
    assert all(hits(limiter, 10))
    clock.advance(90)
    assert all(hits(limiter, 5))
    assert limiter.hit("k").retry_after == 6
    clock.advance(6)
    assert limiter.hit("k")


def test_the_bucket_refills_continuously(make, clock):
    limiter = make(one(6, algorithm="token-bucket"))
    assert hits(limiter, 7) == [True] * 6 + [False]
    clock.advance(25)
    assert hits(limiter, 2) == [True, True]
    assert limiter.hit("k").retry_after == 5


def test_a_burst_is_borrowed_from_the_next_window(make, clock):
    limiter = make(one(5, burst=2))
    assert sum(hits(limiter, 8)) == 7
    clock.advance(60)
    assert sum(hits(limiter, 8)) == 5
    assert limiter.peek("k").limit == 7


@pytest.mark.parametrize("algorithm", RATES)
class TestEveryRate:
    def test_the_whole_limit_passes_at_one_instant(self, make, algorithm):
        assert hits(make(one(30, algorithm=algorithm)), 31) == [True] * 30 + [False]

    def test_a_clock_stepped_back_does_not_lock_a_client_out(self, make, clock, algorithm):
        limiter = make(one(2, 10, algorithm=algorithm))
        hits(limiter, 2)
        clock.advance(-3600)
        refused = limiter.hit("k")
        assert 0 < refused.retry_after <= (15 if algorithm == "sliding-window" else 10)
        clock.advance(refused.retry_after)
        assert limiter.hit("k")

    def test_a_refusal_charges_nothing(self, make, algorithm):
        limiter = make(one(10, algorithm=algorithm))
        assert limiter.hit("k", cost=7).remaining == 3
        assert (refused := limiter.hit("k", cost=4)).remaining == 3
        assert not refused
        assert limiter.hit("k", cost=3)

    @pytest.mark.parametrize("cost", [11, 10**30])
    def test_a_cost_over_the_limit_gets_no_promise(self, make, algorithm, cost):
        decision = make(one(10, algorithm=algorithm)).hit("k", cost=cost)
        assert (decision.allowed, decision.remaining, decision.retry_after) == (False, 10, math.inf)

    def test_peek_charges_nothing_and_reset_forgets(self, make, algorithm):
        limiter = make(one(2, algorithm=algorithm))
        assert [limiter.peek("k").remaining for _ in range(3)] == [2, 2, 2]
        hits(limiter, 2)
        hits(limiter, 2, "other")
        assert limiter.peek("k") == limiter.hit("k")
        limiter.reset("k")
        assert hits(limiter, 3) == [True, True, False]
        assert not limiter.hit("other")

    def test_the_largest_numbers_stay_exact(self, make, clock, algorithm):
        limiter = make(one(10**12, "365 days", algorithm=algorithm))
        assert limiter.hit("k", cost=10**12 - 1).remaining == 1
        assert hits(limiter, 2) == [True, False]


def test_a_request_that_one_policy_refuses_is_charged_to_none(make):
    for order in (["wide", "narrow"], ["narrow", "wide"]):
        limiter = make([Policy(name, {"wide": 6, "narrow": 2}[name], 60) for name in order])
        assert hits(limiter, 4, order[0], policy=order) == [True, True, False, False]
        assert limiter.peek(order[0], "wide").remaining == 4


def test_the_strictest_policy_speaks(make):
    limiter = make([Policy("a", 3, 10), Policy("b", 2, 10), Policy("c", 2, 60), Policy("d", 2, 60)])
    names = ["d", "c", "b", "a"]
    assert [limiter.hit("k", names).policy for _ in range(3)] == ["c", "c", "c"]
    assert limiter.hit("k", ["a", "b"]).policy == "b"


def test_a_rate_string_applies_all_of_its_rates(make, clock):
    limiter = make("2/second; 3/minute")
    assert hits(limiter, 3) == [True, True, False]
    clock.advance(1)
    assert limiter.hit("k")
    assert (refused := limiter.hit("k")).policy == "3/minute"
    assert refused.retry_after == 59


def test_keys_are_told_apart_however_they_are_joined(make):
    limiter = make(one(1))
    keys = [
        "a",
        "A",
        "",
        ("a", "b"),
        ("ab",),
        ("a", "", "b"),
        "a:b",
        "12::34",
        "12::35",
        "a\0b",
        "é",
        "\udcff",
        7,
        "a}{b",
    ]
    assert all(limiter.hit(key) for key in keys)
    assert not any(limiter.hit(key) for key in [*keys, "7", ("a",)])


def test_policies_and_namespaces_are_apart(make):
    first = make([Policy("a", 1, 60), Policy("b", 1, 60)])
    assert first.hit("k", "a")
    assert first.hit("k", "B")
    assert make([Policy("a", 1, 60)], namespace="elsewhere").hit("k")


def test_the_async_calls_reach_the_same_counters(make):
    limiter = make(one(2))

    async def calls():
        assert (await limiter.ahit("k")).remaining == 1
        assert limiter.hit("k").remaining == 0
        assert not await limiter.apeek("k")
        await limiter.areset("k")
        return await asyncio.gather(*(limiter.ahit("k") for _ in range(5)))

    assert [decision.allowed for decision in asyncio.run(calls())] == [
        True,
        True,
        False,
        False,
        False,
    ]


def test_metrics_count_a_refusal_for_the_refusing_policy_only(make):
    limiter = make([Policy("wide", 9, 60), Policy('say "hi" \\', 2, 60)])
    hits(limiter, 5, policy=["wide", 'say "hi" \\'])
    lines = limiter.metrics().splitlines()
    assert 'limitgate_requests_total{policy="wide",outcome="allowed"} 2' in lines
    assert 'limitgate_requests_total{policy="wide",outcome="limited"} 0' in lines
    assert r'limitgate_requests_total{policy="say \"hi\" \\",outcome="limited"} 3' in lines


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"key": "k", "policy": "a", "cost": -1}, ValueError, "at least 0, not -1"),
        ({"key": "k", "policy": "a", "cost": 1.5}, ValueError, "whole number"),
        ({"key": None, "policy": "a"}, TypeError, "a key is a string"),
        ({"key": "k" * 20_000, "policy": "a"}, ValueError, "longer than 16384 bytes"),
        ({"key": "k"}, PolicyError, "use one of a, login"),
        ({"key": "k", "policy": "logn"}, PolicyError, 'did you mean "login"'),
    ],
)
def test_bad_arguments_are_named(make, arguments, error, message):
    with pytest.raises(error, match=message):
        make([Policy("a", 1, 60), Policy("login", 1, 60)]).hit(**arguments)
