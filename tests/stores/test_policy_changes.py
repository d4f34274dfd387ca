"""Hosts that differ in a policy, as in a rollout or a rollback, on every store that they share."""

import pytest

from limitgate import Limiter, Policy
from limitgate._core.algorithms import ALGORITHMS

RATES = ["fixed-window", "sliding-window", "token-bucket"]


@pytest.fixture
def host(store, clock):
    if store["store"] == "memory://":
        store["store"] = "shm://in-place-of-memory"
    return lambda *policy, **fields: Limiter(Policy("p", *policy, **fields), clock=clock, **store)


@pytest.mark.parametrize("fields", [*({"algorithm": each} for each in RATES), {"calendar": "UTC"}])
def test_a_window_that_is_too_short_for_a_while_erases_nothing(host, clock, fields):
    monthly = host(20, "1 month", **fields)
    assert monthly.hit("k", cost=15)
    clock.advance(3600)
    assert host(20, "1m", **fields).hit("k").remaining == 19
    clock.advance(3600)
    assert monthly.peek("k").remaining == 5


@pytest.mark.parametrize("algorithm", RATES)
def test_a_window_that_is_too_long_for_a_while_blocks_nobody_for_as_long(host, clock, algorithm):
    minutely, typo = (host(20, each, algorithm=algorithm) for each in ("1m", "1 month"))
    minutely.hit("old", cost=15)
    assert typo.hit("old", cost=5) and not typo.hit("old")
    assert typo.hit("new", cost=20) and not minutely.hit("new")
    for _ in range(2):
        clock.advance(120)
        assert minutely.hit("old", cost=20) and minutely.hit("new", cost=20)


@pytest.mark.parametrize("canary_is_first", [True, False])
@pytest.mark.parametrize("algorithm", RATES)
def test_hosts_with_different_windows_each_keep_their_own(host, clock, algorithm, canary_is_first):
    canary, main = host(5, "1s", algorithm=algorithm), host(20, "1m", algorithm=algorithm)
    passed = {canary: 0, main: 0}
    for _ in range(100):
        for each in (canary, main) if canary_is_first else (main, canary):
            passed[each] += each.hit("k").allowed
        clock.advance(0.5)
    assert 19 <= passed[main] <= 20 + 17 * (algorithm == "token-bucket")
    assert passed[canary] == 100


@pytest.mark.parametrize("algorithm", RATES)
def test_a_longer_window_goes_on_after_the_old_one_has_ended(host, clock, algorithm):
    host(20, "1m", algorithm=algorithm).hit("k", cost=5)
    longer = host(20, "3650d", algorithm=algorithm)
    for left in (14, 13, 12):
        assert longer.hit("k").remaining == left
        clock.advance(120)
    assert host(20, "3000d", algorithm=algorithm).peek("k").remaining == 12


def test_a_reset_and_a_refund_reach_the_counter_of_a_new_window(host):
    old, new = host(20, "1h"), host(20, "1m")
    old.hit("k", cost=5)
    with new.reserve("k", cost=10) as hold:
        hold.refund()
    assert new.hit("k").remaining == 14
    new.reset("k")
    assert [each.peek("k").remaining for each in (old, new)] == [20, 20]


@pytest.mark.parametrize("algorithm", [each for each in ALGORITHMS if each != "fixed-window"])
def test_bans_outlast_a_change_of_algorithm_and_its_rollback(host, algorithm):
    old = host(1, "1m", ban="1h")
    old.hit("earned"), old.hit("earned"), old.hit("later"), old.ban("imposed", "2h")
    new = host(1, "2m", ban="1h", algorithm=algorithm)
    new.ban("later", "3h")
    for each in (new, old, new):
        waits = [each.hit(key).retry_after for key in ("earned", "imposed", "later")]
        assert waits == [3600, 7200, 10_800]
    new.reset("earned"), new.unban("imposed"), old.unban("later")
    for each in (old, new):
        assert all(each.peek(key).retry_after <= 60 for key in ("earned", "imposed", "later"))


def test_an_imposed_ban_outlasts_the_algorithm_of_a_policy_that_has_no_ban(host):
    old = host(5, "1m")
    old.ban("before", "1h")
    new = host(5, "1m", algorithm="token-bucket")
    assert not new.hit("before")
    new.ban("after", "2h")
    assert old.hit("after").retry_after == 7200


@pytest.mark.parametrize("fields", [*({"algorithm": each} for each in RATES), {"calendar": "UTC"}])
def test_a_second_rollout_of_a_longer_window_finds_what_was_used_meanwhile(host, fields):
    old, new = host(100, "1 month", **fields), host(100, "1 year", **fields)
    old.hit("k", cost=10), new.hit("k"), old.hit("k", cost=80)
    assert [new.hit("k").remaining for _ in range(2)] == [9, 8]
    assert old.peek("k").remaining == 10


@pytest.mark.parametrize("algorithm", RATES)
def test_a_shorter_window_holds_while_the_old_counter_runs_out(host, clock, algorithm):
    host(20, "1h", algorithm=algorithm).hit("k", cost=20)
    clock.advance(3600 * (1 + (algorithm == "sliding-window")) - 60)
    shorter = host(20, "10m", algorithm=algorithm)
    assert sum(shorter.hit("k").allowed for _ in range(40)) == 20
