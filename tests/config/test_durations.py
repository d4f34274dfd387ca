from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from limitgate import Limiter, PolicyError, RateLimited
from limitgate._config.durations import Rate, duration, read_rates
from limitgate.testing import FakeClock


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        *[(900, 900), (0.5, 0.5), ("900", 900), (timedelta(minutes=15), 900), ("500ms", 0.5)],
        *[("15m", 900), (" 15 Minutes ", 900), ("1 day", 86_400), ("1h30m", 5400), ("1.5 h", 5400)],
    ],
)
def test_durations(written, seconds):
    assert duration.read(written) == seconds


@pytest.mark.parametrize(
    "written", ["15 minuts", "", "m", "1,5h", "-5s", "1h30", 0, -1, True, [], float("nan"), 10**400]
)
def test_what_is_no_duration(written):
    with pytest.raises(PolicyError, match=r"not a duration|out of range"):
        duration.read(written)


@pytest.mark.parametrize(
    ("written", "rates"),
    [
        ("10/second; 1000/day", [(10, 1), (1000, 86_400)]),
        ("10 per Minute, 5/2 hours | 1/month;", [(10, 60), (5, 7200), (1, 30 * 86_400)]),
        ("5/10s", [(5, 10)]),
        ("5/m; 5/60 seconds", [(5, 60)]),
    ],
)
def test_rate_strings(written, rates):
    assert read_rates(written) == rates


@pytest.mark.parametrize(
    ("written", "part"),
    [
        *[("3/minute; 50/dya", '"50/dya"'), ("200", '"200"'), ("5/0s", '"0s"')],
        *[("-1/minute", '"-1/minute"'), ("-1/hour", '"-1/hour"'), ("", '""'), ("1,000/day", '"1"')],
    ],
)
def test_a_bad_rate_is_refused_at_load_by_its_part(written, part):
    with pytest.raises(PolicyError, match=part):
        Limiter(written)


@given(st.integers(1, 10**12), st.integers(1, 10**10))
def test_a_rate_reads_back_from_its_name(limit, milliseconds):
    rate = Rate(limit, milliseconds / 1000)
    assert read_rates(str(rate)) == [rate]


@given(st.text() | st.text("0123456789 ./;,permsdayhouinte-"))
def test_any_text_gives_a_value_or_a_policy_error(text):
    for read in (duration.read, read_rates):
        try:
            assert read(text)
        except PolicyError as error:
            assert "write" in str(error)


def test_a_fake_clock_moves_by_any_timedelta(clock):
    start = clock.now
    for seconds in 0, 5, -2:
        clock.advance(timedelta(seconds=seconds))
    assert clock.now == start + 3


def test_a_calendar_month_is_called_so_and_its_wait_is_written_out():
    clock = FakeClock(datetime(2027, 2, 1, tzinfo=UTC))
    limiter = Limiter("1/month", calendar="UTC", clock=clock)
    assert limiter.hit("k").policy == "1/month in UTC"
    with pytest.raises(RateLimited, match="retry in 2419200 s"):
        limiter.acquire("k", timeout=1)
    with pytest.raises(PolicyError, match="a calendar has no period of 1 s"):
        Limiter("5/second; 100/month", calendar="UTC", clock=clock)
