"""The script gives exactly what the Python algorithms give."""

import itertools
import time
from datetime import datetime
from zoneinfo import ZoneInfo

from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

from limitgate._config.durations import MONTH_S
from limitgate._config.schema import Settings
from limitgate._core.algorithms import ALGORITHMS, CalendarWindow
from limitgate._core.calendars import UNITS, Calendar
from limitgate._core.charges import Charge, Correction, Rule, strictest
from limitgate._stores import remote
from limitgate._stores.redis_store import open_redis
from limitgate._stores.shm.store import LocalStore

YEAR_US = 366 * 86_400 * 10**6
# Keys expire by Redis's own clock, which the test's clock does not stop.
KEEP_ALL = "for _, key in ipairs(redis.call('KEYS', '*')) do redis.call('PERSIST', key) end"
# Each store numbers its resets in its own way.
FIELDS = [
    *["stamp", "count", "extra", "drain"],
    *["rule", "now_us", "allowed", "remaining", "reset_us", "wait_us"],
]
RARE = ["peek", "reset", "reload", "reload", "rollback", "ban", "unban"]
ZONES = ["UTC", "Europe/Berlin", "Australia/Lord_Howe"]
labels = itertools.count()


@st.composite
def rules(draw, label, algorithm):
    limit = draw(st.integers(1, 5) | st.integers(1, 10**12) | st.just(10**12))
    burst = draw(st.just(0) | st.integers(0, min(10**12, 3 * limit)))
    window = draw(st.integers(1000, 1005) | st.integers(1000, YEAR_US) | st.just(YEAR_US))
    ban = draw(st.just(0) | st.integers(1000, 2 * window))
    shadow = draw(st.sampled_from([False, False, False, True]))
    counting, size = ALGORITHMS[algorithm], burst + (1 if algorithm == "leaky-bucket" else limit)
    if algorithm == "fixed-window" and draw(st.booleans()):
        seconds, zone = draw(st.sampled_from(list(UNITS))), draw(st.sampled_from(ZONES))
        anchor = draw(st.none() | st.datetimes(datetime(2020, 1, 1), datetime(2030, 1, 1)))
        calendar = Calendar(ZoneInfo(zone), seconds, seconds // MONTH_S, anchor)
        counting, window = CalendarWindow(calendar), seconds * 10**6
    rule = Rule("p", label, counting, limit, size, window, ban, shadow)
    rule.max_wait_us = draw(st.just(0) | st.integers(0, 3 * window) | st.just(10 * YEAR_US))
    return rule


def comparable(verdicts):
    return [[each.ban.end_us, *(getattr(each, field) for field in FIELDS)] for each in verdicts]


@settings(max_examples=settings.default.max_examples * 3, phases=[Phase.generate])
@given(st.data())
def test_the_script_equals_the_python_algorithms(shared_redis, data):
    now = 1_800_000_000_000_000
    shared_redis.do("FLUSHALL")
    table = LocalStore(None, 100, 1, lambda: now * 1000)
    strict = Settings([], capacity=100, on_store_error="deny", store_timeout=10)
    script = open_redis(shared_redis.url, strict, None, lambda: now * 1000)
    algorithms = data.draw(
        st.lists(st.sampled_from([*ALGORITHMS, "fixed-window"]), min_size=1, max_size=2)
    )
    names = [(f"\n\n{next(labels)}\n{algorithm}", algorithm) for algorithm in algorithms]
    current, held = [data.draw(rules(*name)) for name in names], []
    versions, has_bans = [current], False
    for _ in range(data.draw(st.integers(1, 25))):
        rule = data.draw(st.sampled_from(current))
        window = rule.window_us
        # If the clock steps back, only a table shortens a ban, as it notes when it wrote it. And
        # only a table finds an expired side counter again, as the script drops it at a write.
        back = 0 if has_bans or len(versions) > 1 else -window // 9
        now += data.draw(st.just(0) | st.integers(0, window // 3) | st.integers(back, 2 * window))
        amounts = st.just(1) | st.integers(0, rule.size + 1) | st.just(rule.limit)
        action = data.draw(st.sampled_from(["decide"] * 6 + ["settle"] * 3 + RARE))
        if action == "reload":
            versions.append(current := [data.draw(rules(*name)) for name in names])
            continue
        if action == "rollback":
            current = data.draw(st.sampled_from(versions))
            continue
        if action == "reset":  # A table finds only the side counters of the rules that it is given.
            table.run(
                remote.RESET, [Charge(each, b"k", 0) for version in versions for each in version]
            )
        if action == "settle" and held:
            charge, *charged = held.pop(data.draw(st.integers(0, len(held) - 1)))
            true_cost = data.draw(st.just(0) | amounts | st.integers(0, 10**15))
            change = true_cost - charge.cost
            charges, its_charges = ([Correction(charge.rule, b"k", change, v)] for v in charged)
        else:
            action = action.replace("settle", "decide")
            charges = its_charges = [
                Charge(each, b"k", 0 if action in ("reset", "unban") else data.draw(amounts))
                for each in current
            ]
        if action == "ban":
            charges = its_charges = remote.bans_of(
                charges, data.draw(st.integers(1000, 2 * window))
            )
        operation, began = getattr(remote, action.upper()), time.monotonic()
        expected, found = table.run(operation, charges), script.run(operation, its_charges)
        shared_redis.do("EVAL", KEEP_ALL, 0)
        assume(time.monotonic() - began < 1)  # After a longer stall, a key may have expired first.
        assert comparable(found) == comparable(expected)
        has_bans |= any(each.ban.end_us for each in expected)
        if action == "reset":
            held.clear()
        if action == "decide" and not strictest(expected).refuses():
            held += [each for each in zip(charges, expected, found, strict=True) if each[1].allowed]


def test_a_ban_ends_no_later_than_time_does(shared_redis):
    now = 1_800_000_000_000_001
    table = LocalStore(None, 100, 1, lambda: now * 1000)
    strict = Settings([], capacity=100, on_store_error="deny", store_timeout=10)
    script = open_redis(shared_redis.url, strict, None, lambda: now * 1000)
    rule = Rule("p", "\n\nb\nfixed-window", ALGORITHMS["fixed-window"], 1, 1, 1000, 1000, False)
    for store in (table, script):
        [charged] = store.decide([Charge(rule, b"k", 1)])
        store.settle([Correction(rule, b"k", 8 * 10**12, charged)])
        [refused] = store.decide([Charge(rule, b"k", 1)])
        assert refused.wait_us == 8 * 10**15 + 1000
