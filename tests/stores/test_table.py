"""A table that fills up."""

import os
import random

import pytest

from limitgate import Limiter, Policy
from limitgate._stores.shm.layout import size_for
from tests.support.inside import snapshot
from tests.support.servers import ROOT, python


@pytest.fixture
def limiter(clock):
    policies = [Policy("once", 1, 60), Policy("ten", 10, 60), Policy("brief", 1, 1)]
    return Limiter([*policies, Policy("banning", 1, 1, ban=600)], capacity=1000, clock=clock)


def test_a_counter_takes_at_most_64_bytes():
    assert size_for(250_000) - size_for(0) <= 64 * 250_000


def test_a_table_holds_its_whole_capacity(limiter):
    assert all(limiter.hit(key, "once") for key in range(1000))
    assert not any(limiter.hit(key, "once") for key in range(1000))
    assert (snapshot(limiter).counters, snapshot(limiter).evictions) == (1000, 0)


def test_a_flood_frees_no_blocked_client_and_turns_no_newcomer_away(limiter, clock, caplog):
    for policy in ("once", "banning"):
        assert [limiter.hit("A", policy).allowed for _ in range(2)] == [True, False]
    clock.advance(5)
    assert all(limiter.hit(key, "once") for key in range(100_000))
    assert not limiter.hit("A", "once")
    assert not limiter.hit("A", "banning")
    assert snapshot(limiter).evictions == 100_000 - 998  # A counter and a ban stay.
    [record] = caplog.records
    assert "Raise `capacity`, which is now 1000" in record.message


def test_a_flood_frees_nobody_even_when_most_are_blocked(limiter):
    for key in [*range(900)] * 2:
        limiter.hit(f"blocked {key}", "once")
    for key in range(20_000):
        limiter.hit(key, "once")
    assert not any(limiter.hit(f"blocked {key}", "once") for key in range(900))


def test_a_flood_takes_nothing_from_other_policies(clock):
    others = [
        Policy("nearly", 100, "1h"),
        Policy("slots", 5, "1h", algorithm="concurrency"),
        Policy("month", 1000, "30d"),
    ]
    limiter = Limiter([*others, Policy("flooded", 1, "1h")], clock=clock)
    limiter.hit("A", "nearly", cost=99)
    limiter.hit("A", "month", cost=50)
    with limiter.reserve("A", "slots"):
        for key in range(270_000):
            limiter.hit(key, "flooded")
            if key % 10 == 0:  # Some are refused, and so rank with those that are kept longest.
                limiter.hit(key, "flooded")
        assert snapshot(limiter).evictions > 0
        assert [limiter.peek("A", each.name).remaining for each in others] == [1, 4, 950]


def test_a_guesser_stays_blocked_in_a_table_full_of_blocked_clients(clock):
    limiter = Limiter("5/15m", capacity=4000, clock=clock)
    for key in range(4000):
        limiter.hit(key, cost=5)
        limiter.hit(key)
    passed = 0
    for burst in range(16):
        passed += sum(limiter.hit("guesser").allowed for _ in range(5))
        for key in range(1000):
            limiter.hit(f"{burst} {key}", cost=5)
            limiter.hit(f"{burst} {key}")
    assert passed == 5


def test_a_write_that_is_cut_off_at_any_line_is_finished_by_the_next_holder():
    """Only the interpreted build has lines to stop at. The tests that kill cover both."""
    code = """if True:
        import itertools, sys
        from limitgate import Limiter
        from limitgate._stores.shm import table

        def cut_off(frame, event, _):
            if frame.f_code.co_filename == table.__file__:
                if next(lines) == last:
                    raise KeyboardInterrupt
                return cut_off

        for last in itertools.count():
            limiter = Limiter("9/hour", capacity=8, store="memory://", clock=lambda: 3600)
            for key in range(8):
                limiter.hit(key)
            first, lines = limiter._engine.store.table, itertools.count()
            sys.settrace(cut_off)
            try:
                limiter.hit(7, cost=6), limiter.hit("new", cost=3)
                break
            except KeyboardInterrupt:
                pass
            finally:
                sys.settrace(None)
            assert limiter.peek(7).remaining in (8, 2) and limiter.peek("new").remaining in (9, 6)
            for key in range(100, 140):
                limiter.hit(key, cost=9), limiter.hit(key)
            assert sum(not limiter.peek(key) for key in range(100, 140)) >= 7
            assert limiter._engine.store.table is first
        print(last)
    """
    assert int(python(code, env=os.environ | {"PYTHONPATH": str(ROOT / "src")})) > 100


def test_expired_counters_go_first(limiter, clock):
    policies = ["ten", "brief"] * 500
    random.Random(1).shuffle(policies)
    for key, policy in enumerate(policies):
        limiter.hit(key, policy)
    clock.advance(2)
    for key in range(500):
        limiter.hit(f"new {key}", "ten")
    assert (snapshot(limiter).counters, snapshot(limiter).evictions) == (1000, 0)


def test_then_those_that_have_used_least(limiter):
    for key in range(100):
        limiter.hit(f"heavy {key}", "ten", cost=8)
    for key in range(20_000):
        limiter.hit(key, "ten")
    assert {limiter.peek(f"heavy {key}", "ten").remaining for key in range(100)} == {2}


@pytest.mark.parametrize("capacity", [1, 2, 7, 64])
def test_chains_stay_whole_under_churn(clock, capacity):
    limiter, generator = (
        Limiter("5/second", capacity=capacity, clock=clock),
        random.Random(capacity),
    )
    for _ in range(5000):
        key = generator.randrange(3 * capacity)
        if generator.random() < 0.1:
            limiter.reset(key)
        decision = limiter.hit(key)
        assert limiter.peek(key).remaining == decision.remaining
        clock.advance(generator.choice([0, 0, 0.3]))
        assert snapshot(limiter).counters <= capacity
