"""What a request costs does not grow with the policies, nor faster than the request itself."""

import sys
import time

import pytest

from limitgate import Limiter, Policy
from limitgate._core.errors import BadRequest
from limitgate._core.view import DescribedRequest
from limitgate._engine.plan import Overrides
from limitgate._request import matching


def plan_of(policies, **settings):
    return Limiter(policies, store="memory://", capacity=10, **settings)._engine.plan()


def limits_on(plan, target, headers):
    request = DescribedRequest("GET", target, "203.0.113.7", headers)
    return [charge.rule for charge in plan.charges(plan.match(request), request, Overrides())]


def lines_run(plan, target):
    headers = {"host": ["a.h0.test"], "x-key": ["k0"]}
    rules, count = limits_on(plan, target, headers), 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        limits_on(plan, target, headers)
    finally:
        sys.settrace(earlier)
    assert [rule.size for rule in rules] == [5]
    return count


def each_with(**fields):
    def make(numbers):
        given = [{name: value(n) for name, value in fields.items()} for n in numbers]
        return plan_of([Policy(f"p{n}", 5, 60, **each) for n, each in enumerate(given)])

    return make


def tiers(numbers):
    policy = Policy("p", 1, 60, tiers={f"t{n}": {"limit": 5} for n in numbers})
    members = {f"t{n}": {"header:X-Key": f"k{n}", "ip": f"10.0.{n % 256}.0/24"} for n in numbers}
    return plan_of([policy], tiers=dict(reversed(members.items())))


@pytest.mark.parametrize("target", ["/o/a/k0/x.e000", "//o/a/k0/x.e000"])
@pytest.mark.parametrize(
    "make",
    [
        each_with(path=lambda n: f"/o/{{org}}/k{n}"),
        each_with(path=lambda n: f"/o/a/*/*.e{n:03}"),
        each_with(host=lambda n: f"a.h{n}.test", path=lambda n: "/o"),
        each_with(host=lambda n: f"*.h{n}.test"),
        each_with(when=lambda n: {"header:X-Key": f"k{n}"}),
        tiers,
        lambda numbers: plan_of([Policy("p", 5, 60)], exempt=[f"/o/*/e{n}" for n in numbers]),
    ],
)
def test_a_thousand_cost_what_one_does(make, target):
    assert lines_run(make(range(1000)), target) <= 1.5 * lines_run(make(range(1)), target)


@pytest.mark.parametrize("size", [4096, 65_536])
@pytest.mark.parametrize("unit", ["/%41/%2f/b\\c/d;e//f/./g", "/a/..;//", "/" + "a" * 4000 + ";"])
def test_no_path_or_header_is_costly(unit, size):
    when = {"header:User-Agent": "*a*a*a*a*a*b*", "path": "/*a*a*a*a*a*b*"}
    plan = plan_of([Policy("p", 1, 60, path="/a/{b}"), Policy("q", 1, 60, when=when)])
    request = DescribedRequest(
        "GET", (unit * size)[:size], None, {"user-agent": ["a" * size + "b"]}
    )
    began = time.thread_time()
    try:
        plan.match(request)
    except BadRequest:
        assert size > 4096
    assert time.thread_time() - began < 1, "backtracking would take hours"


def test_the_sets_of_policies_that_are_kept_are_bounded(monkeypatch):
    monkeypatch.setattr(matching, "_ROOM", 200)
    plan = plan_of([Policy(f"p{n}", 1, 60, when={f"arg:{n}": "1"}) for n in range(8)])
    for bits in range(256):
        chosen = [n for n in range(8) if bits >> n & 1]
        rules = limits_on(plan, "/?" + "&".join(f"{n}=1" for n in chosen), {})
        assert [rule.name for rule in rules] == [f"p{n}" for n in chosen]
    assert len(plan._matcher._known) < 20
