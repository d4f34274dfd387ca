"""Periods that are counted from an anchor."""

import asyncio
import sys
import textwrap
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from limitgate import Limiter, Policy, PolicyError
from tests.support.adapters import AsgiAdapter, WsgiAdapter
from tests.support.gates import Gate, cli, write_policies
from tests.support.redis import Redis
from tests.support.servers import Process, free_port, python, wait_until

BERLIN = "Europe/Berlin"
MONTHLY = Policy("p", 10, "1 month", calendar=BERLIN)


def at(text):
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or ZoneInfo(BERLIN)).timestamp()


def move(clock, text, seconds=0):
    clock.advance(at(text) + seconds - clock())


@pytest.mark.parametrize(
    ("window", "anchor", "starts"),
    [
        ("1 month", "2026-01-31T13:40", "2028-01-31T13:40 2028-02-29T13:40 2028-03-31T13:40"),
        ("30d", "2028-01-31", "2028-01-31 2028-03-01 2028-03-31"),
        ("3 months", date(2031, 5, 31), "2027-11-30 2028-02-29 2028-05-31"),
        ("1 year", "2024-02-29", "2027-02-28 2028-02-29 2029-02-28"),
        ("2 weeks", "2028-03-01 09:00", "2028-03-15T09:00 2028-03-29T09:00"),
        ("1d", "2028-01-01T02:30", "2028-03-25T02:30 2028-03-26T03:30 2028-03-27T02:30"),
        ("1d", "2028-01-01T02:30", "2028-10-29T02:30+02:00 2028-10-30T02:30"),
        ("5h", "2028-03-25T22:00", "2028-03-25T22:00 2028-03-26T04:00 2028-03-26T09:00"),
        ("90m", "2028-01-01T00:00:30Z", "2028-01-01T01:00:30 2028-01-01T02:30:30"),
    ],
)
def test_each_period_starts_afresh_when_its_anchor_says(make, clock, window, anchor, starts):
    limiter, starts = make(Policy("p", 2, window, calendar=BERLIN, anchor=anchor)), starts.split()
    move(clock, starts[0])
    for end in starts[1:]:
        assert ((first := limiter.hit("k")).remaining, first.reset_at) == (1, at(end))
        move(clock, end, -1)
        assert limiter.hit("k") and limiter.hit("k").retry_after == 1
        clock.advance(1)


def test_each_customer_has_a_billing_day_that_a_ban_or_a_call_without_it_leaves_alone(make, clock):
    limiter = make(MONTHLY)
    move(clock, "2028-01-20")
    assert limiter.hit("ann", cost=4, anchor="2027-06-15").reset_at == at("2028-02-15")
    assert limiter.hit("bob", cost=4, anchor=date(2027, 6, 2)).reset_at == at("2028-02-02")
    move(clock, "2028-02-03")
    limiter.ban("ann", 60), limiter.unban("ann"), limiter.peek("ann"), limiter.hit("ann")
    with limiter.reserve("ann", cost=5, anchor="2027-06-15") as hold:
        hold.settle(2)
    assert limiter.usage("ann", anchor={"p": "2027-06-15"})["p"].remaining == 4
    assert asyncio.run(limiter.ahit("bob", anchor="2027-06-02")).remaining == 9
    limiter.reset("ann")
    assert limiter.acquire("ann", anchor="2027-06-15").remaining == 9


def test_a_new_billing_day_keeps_the_count_unless_its_period_began_later(make, clock):
    limiter = make(MONTHLY)
    move(clock, "2028-01-20")
    for key in ("earlier", "later"):
        limiter.hit(key, cost=4, anchor="2027-06-15")
    assert limiter.hit("earlier", anchor="2027-06-10").remaining == 5
    assert [limiter.hit("later", anchor="2028-01-20").remaining for _ in range(2)] == [9, 8]


@pytest.mark.parametrize("kind", [AsgiAdapter, WsgiAdapter])
def test_a_function_gives_a_requests_anchor(kind, clock):
    fields = {"calendar": BERLIN, "anchor": lambda request: request.arg("since"), "clock": clock}
    served = kind(rate="9/month", **fields)
    move(clock, "2028-02-01")
    assert int(served.send("/?since=2027-01-31")["X-RateLimit-Reset"]) == at("2028-02-29")


def test_what_an_outage_missed_is_paid_into_each_customers_period():
    port, today = free_port(), date.today()
    anchors = {key: str(today - timedelta(days)) for key, days in (("ann", 3), ("bob", 9))}
    code = """
        import sys, time, limitgate
        policy = limitgate.Policy("p", 10, "1 month", calendar="Europe/Berlin")
        limiter = limitgate.Limiter(policy, store=sys.argv[1])
        for key, anchor in zip(("ann", "bob"), sys.argv[2:]):
            limiter.hit(key, cost=3, anchor=anchor)
        time.sleep(0 if sys.argv[2:] else 60)
    """
    python(code, url := f"redis://127.0.0.1:{port}", *anchors.values())
    with Redis(port=port) as server, Process(sys.executable, "-c", textwrap.dedent(code), url):
        other = server.observer(MONTHLY)
        for key, anchor in anchors.items():
            wait_until(lambda key=key: other.peek(key, anchor=anchors[key]).remaining == 7)
            assert [other.hit(key, anchor=anchor).remaining for _ in range(2)] == [6, 5]


def test_the_gate_and_the_commands_show_it(tmp_path):
    policy = {"window": "2 months", "calendar": "UTC", "anchor": "2026-01-15T13:40"}
    file = write_policies(tmp_path / "p.json", policy, store="shm://app")
    with Gate(file, "--forward-auth", workers=1) as gate:
        assert "2 mo from 2026-01-15T13:40:00 in UTC" in str(gate.status())
        for command in ("show", file, "k"), ("explain", file, "GET", "/"), ("reload", file):
            assert cli(*command, "--json").returncode == 0


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"anchor": "2026-01-15"}, "anchor: this needs a time zone"),
        ({"anchor": "15/01/2026", "calendar": "UTC"}, "is not a date or time"),
        ({"anchor": 20260115, "calendar": "UTC"}, "is not a date or time"),
        ({"anchor": "2026-01-15", "calendar": "UTC", "window": 90}, "whole minutes"),
        ({"calendar": "UTC"}, "or add an anchor"),
    ],
)
def test_faults(fields, message):
    with pytest.raises(PolicyError, match=message) as caught:
        Policy("p", 9, **{"window": "5h"} | fields)
    assert len(caught.value.faults) == 1


def test_a_call_must_fit_its_policy():
    with pytest.raises(PolicyError, match="only a calendar has one"):
        Limiter("1/hour").hit("k", anchor="2026-01-15")
    with pytest.raises(PolicyError, match="must pass anchor="):
        Limiter("1/month", calendar="UTC", anchor=str).hit("k")
