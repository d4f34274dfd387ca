"""Limits at call time, dicts by policy, calendars and leaky buckets, on every store."""

import asyncio
import math
from datetime import UTC, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from limitgate import Limiter, Policy, PolicyError, RateLimited
from limitgate._core.process import process

BUDGET = [Policy("rpm", 3, 60), Policy("tokens", 1000, 60), Policy("org", 1500, "1h")]
KEYS = {"rpm": "ann", "tokens": "ann", "org": "acme"}


def left(limiter, keys=KEYS):
    return {name: each.remaining for name, each in limiter.usage(keys).items()}


def at(text):
    return datetime.fromisoformat(text).timestamp()


class TestLimitsAtCallTime:
    @pytest.mark.parametrize("algorithm", ["fixed-window", "sliding-window", "token-bucket"])
    def test_the_counter_and_its_usage_stay(self, make, algorithm):
        limiter = make([Policy("p", 1, 60, algorithm=algorithm)])
        assert [bool(limiter.hit("k", limit=3)) for _ in range(4)] == [True, True, True, False]
        assert limiter.peek("k", limit=Decimal(10)).remaining == 7
        assert asyncio.run(limiter.ahit("k", limit=10.0)).limit == 10
        assert limiter.hit("k", limit=0).retry_after == math.inf

    def test_a_burst_comes_on_top(self, make):
        limiter = make([Policy("p", 1, 60, burst=2, tiers={"pro": {"limit": 9, "burst": 5}})])
        assert limiter.hit("k", limit=10).limit == 12
        assert limiter.hit("k", tier="pro", limit=10).limit == 15

    @pytest.mark.parametrize("bad", [-1, 1.5, "ten", True, 10**13, math.nan, math.inf])
    def test_a_bad_one_is_named(self, bad):
        with pytest.raises(PolicyError, match=r'limit: .* for "1/minute"; give a whole number'):
            Limiter("1/minute").hit("k", limit=bad)

    def test_a_policy_whose_limit_is_a_function_needs_one(self):
        limiter = Limiter(Policy("p", lambda request: 5, 60))
        with pytest.raises(PolicyError, match="must pass limit="):
            limiter.hit("k")
        assert limiter.hit("k", limit=5).remaining == 4
        limiter.reset("k")
        assert limiter.usage("k", limit=5)["p"].remaining == 5

    @pytest.mark.parametrize("tier", [5000, "por"])
    def test_an_unknown_tier_is_logged_once(self, caplog, monkeypatch, tier):
        process.kept("logged tiers", set).clear()
        limiter = Limiter(Policy("p", 5, 60, tiers={"pro": {"limit": 9}, "team": {"limit": 7}}))
        assert [limiter.hit("k", tier=each).limit for each in (tier, tier, "Pro")] == [5, 5, 9]
        [line] = caplog.messages
        assert f'"{tier}"' in line and "pro, team" in line and "limit=" in line


class TestDictsByPolicy:
    def test_each_policy_has_its_key_cost_and_true_cost(self, make):
        limiter = make(BUDGET)
        with limiter.reserve(KEYS, cost={"tokens": 400, "ORG": 400}) as hold:
            assert left(limiter) == {"rpm": 2, "tokens": 600, "org": 1100}
            hold.settle({"tokens": 130, "org": 150})
        assert left(limiter) == {"rpm": 2, "tokens": 870, "org": 1350}
        assert asyncio.run(limiter.ausage("ann"))["org"].remaining == 1500

    def test_a_refused_user_leaves_the_organisation_uncharged(self, make):
        limiter = make(BUDGET)
        with pytest.raises(RateLimited, match="tokens"):
            limiter.acquire(KEYS, cost={"tokens": 20, "org": 20}, limit={"tokens": 19})
        assert left(limiter) == {"rpm": 3, "tokens": 1000, "org": 1500}

    def test_keys_select_the_policies(self, make):
        limiter = make(BUDGET)
        limiter.hit({"org": "acme"}, cost={"tokens": 5, "org": 7})
        assert left(limiter) == {"rpm": 3, "tokens": 1000, "org": 1493}
        limiter.reset({"org": "acme"})
        assert left(limiter, {"org": "acme"}) == {"org": 1500}

    def test_a_misspelt_name_is_an_error_and_changes_nothing(self):
        limiter = Limiter(BUDGET)
        for wrong in ({"key": {"token": "k"}}, {"cost": {"token": 1}}, {"limit": {"token": 1}}):
            with pytest.raises(PolicyError, match='did you mean "tokens"'):
                limiter.hit(**{"key": KEYS} | wrong)
        with limiter.reserve(KEYS) as hold, pytest.raises(PolicyError, match="did you mean"):
            hold.settle({"rpm": 3, "token": 5})
        with pytest.raises(PolicyError, match="leave policy= out"):
            limiter.hit(KEYS, "rpm")
        assert left(limiter) == {"rpm": 2, "tokens": 999, "org": 1499}


def test_a_settlement_lands_though_its_task_is_being_cancelled(make):
    limiter = make(BUDGET)

    async def handler(entered):
        async with limiter.reserve("k", "tokens", cost=400) as hold:
            try:
                entered.set()
                await asyncio.Future()
            finally:
                asyncio.current_task().cancel()  # As anyio does at every await.
                await hold.asettle(1)

    async def leave():
        task = asyncio.create_task(handler(entered := asyncio.Event()))
        await entered.wait()
        task.cancel()
        await asyncio.wait([task])
        return await limiter.apeek("k", "tokens")

    assert asyncio.run(leave()).remaining == 999


def test_one_number_settles_only_what_a_dict_of_costs_named(make):
    limiter = make(BUDGET)
    with limiter.reserve(KEYS, cost={"tokens": 400, "org": 400, "rpm": None}) as hold:
        hold.settle(130)
    assert left(limiter) == {"rpm": 2, "tokens": 870, "org": 1370}


class TestCalendars:
    def test_a_zone_may_be_an_object(self):
        for zone, name in ((UTC, "UTC"), (ZoneInfo("Asia/Tokyo"), "Asia/Tokyo")):
            assert Policy("p", 1, "1d", calendar=zone).calendar == name

    @pytest.mark.parametrize("window", ["1 day", "1 week", "1 month", "1 year"])
    @pytest.mark.parametrize("zone", ["America/New_York", "Asia/Tokyo"])
    @pytest.mark.parametrize("store", ["file", "redis"], indirect=True)
    def test_another_zone_keeps_the_count_for_this_period_only(self, make, clock, window, zone):
        clock.now = at("2028-03-15 12:00+00:00")
        before, after = (make([Policy("p", 10, window, calendar=each)]) for each in ("UTC", zone))
        for key in ("busy", "idle"):
            before.hit(key, cost=6)
        decision = after.hit("busy")
        assert decision.remaining == 3
        clock.now = decision.reset_at
        assert after.hit("busy").remaining == after.hit("idle").remaining == 9

    def test_a_month_starts_afresh_on_the_first_whatever_was_spent(self, make, clock):
        limiter = make([Policy("p", 10, "1 month", calendar="Europe/Berlin")])
        clock.now, march = at("2028-02-29 23:00+01:00"), at("2028-03-01 00:00+01:00")
        with limiter.reserve("k") as hold:
            hold.settle(500)
        assert (limiter.hit("k").retry_after, limiter.peek("k").reset_at) == (3600, march)
        clock.now = march
        decision = limiter.hit("k")
        assert (decision.remaining, decision.reset_at) == (9, at("2028-04-01 00:00+02:00"))

    def test_a_refund_goes_to_the_period_that_was_charged(self, make, clock):
        limiter = make([Policy("p", 10, "1 minute", calendar="UTC")])
        clock.advance(59)
        with limiter.reserve("k", cost=5) as late, limiter.reserve("k", cost=3) as early:
            early.refund()
            assert limiter.peek("k").remaining == 5
            clock.advance(1)
            limiter.hit("k", cost=2)
            late.refund()
        assert limiter.peek("k").remaining == 8

    @pytest.mark.parametrize(
        ("zone", "unit", "start", "end"),
        [
            ("Europe/Berlin", "day", "2027-03-28 00:00+01:00", "2027-03-29 00:00+02:00"),
            ("Europe/Berlin", "day", "2027-10-31 00:00+02:00", "2027-11-01 00:00+01:00"),
            ("Europe/Berlin", "hour", "2027-10-31 02:00+02:00", "2027-10-31 02:00+01:00"),
            ("Europe/Berlin", "hour", "2027-10-31 02:00+01:00", "2027-10-31 03:00+01:00"),
            ("Europe/Berlin", "week", "2027-12-27 00:00+01:00", "2028-01-03 00:00+01:00"),
            ("UTC", "year", "2028-01-01 00:00Z", "2029-01-01 00:00Z"),
            ("UTC", "month", "2027-02-01 00:00Z", "2027-03-01 00:00Z"),
            ("Asia/Kathmandu", "hour", "2027-05-05 10:00+05:45", "2027-05-05 11:00+05:45"),
            ("America/Havana", "day", "2023-03-12 01:00-04:00", "2023-03-13 00:00-04:00"),
            ("America/Havana", "day", "2023-11-05 00:00-04:00", "2023-11-06 00:00-05:00"),
            ("America/St_Johns", "day", "2010-11-07 00:00-02:30", "2010-11-08 00:00-03:30"),
            ("Australia/Lord_Howe", "hour", "2023-10-01 02:30+11:00", "2023-10-01 03:00+11:00"),
            ("Pacific/Apia", "day", "2011-12-29 00:00-10:00", "2011-12-31 00:00+14:00"),
        ],
    )
    def test_a_period_is_what_the_clock_on_the_wall_says(self, clock, zone, unit, start, end):
        start, end = at(start), at(end)
        resets = {start - 1e-3: start, start: end, start + 600: end, end - 1e-3: end}
        for clock.now, reset in resets.items():
            limiter = Limiter(f"1/{unit}", calendar=zone, clock=clock, capacity=1)
            assert limiter.hit("k").reset_at == reset

    @pytest.mark.parametrize(("flooded", "used"), [("other", 5), ("quota", 60)])
    def test_a_quota_outlasts_a_flood_of_newcomers(self, clock, flooded, used):
        policies = [Policy("quota", 100, "1 month", calendar="UTC"), Policy("other", 1, 60)]
        limiter = Limiter(policies, clock=clock, capacity=100)
        limiter.hit("k", "quota", cost=used)
        for number in range(1000):
            limiter.hit(number, flooded)
        assert limiter.peek("k", "quota").remaining == 100 - used


class TestLeakyBuckets:
    def test_one_and_the_burst_pass_at_once_and_the_rest_evenly(self, make, clock):
        limiter = make([Policy("p", 10, 1, algorithm="leaky-bucket", burst=20)])
        assert sum(limiter.hit("k").allowed for _ in range(25)) == 21
        assert limiter.hit("k").retry_after == 0.1
        clock.advance(0.25)
        assert sum(limiter.hit("k").allowed for _ in range(5)) == 2

    def test_a_large_cost_passes_and_the_next_waits_for_it(self, make):
        limiter = make([Policy("p", 1000, 60, algorithm="leaky-bucket")])
        assert limiter.hit("k", cost=1001).retry_after == math.inf
        assert limiter.hit("k", cost=500)
        assert limiter.hit("k", cost=200).retry_after == 30


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"calendar": "Europe/Berln"}, 'did you mean "Europe/Berlin"'),
        ({"calendar": "../../etc/passwd"}, "is not a time zone"),
        ({"calendar": "utc", "window": "365d"}, 'window: .* "1 year"'),
        ({"calendar": "utc", "algorithm": "token-bucket"}, "calendar: only a fixed window"),
        ({"calendar": "america/new york", "burst": 1}, "^burst: each calendar period"),
    ],
)
def test_fields_that_contradict_are_faults(fields, fault):
    with pytest.raises(PolicyError, match=fault):
        Policy(**{"name": "p", "limit": 1, "window": 60} | fields)
