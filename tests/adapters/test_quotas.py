"""Waiting, limits that depend on the request, and OpenAI's dialect, through every adapter."""

import json

import pytest

from limitgate import Limiter, Policy, PolicyError, RateLimited
from limitgate._core.algorithms import ALGORITHMS
from limitgate._http.openai import refusal, span
from tests.support.adapters import A, B

PACED = {"algorithm": "leaky-bucket", "limit": 10, "window": 1}


def test_a_request_is_held_until_its_turn_or_refused_if_that_is_too_far_off(adapter, clock):
    opened, start, served = adapter(PACED | {"max_wait": "250ms"}), clock.now, []
    opened.handler = lambda: served.append(round(clock.now - start, 3))
    assert opened.statuses("/", "/", "/") == [200] * 3
    assert opened.send(peer=B).status == 200
    assert served == [0, 0.1, 0.2, 0.2]
    clock.advance(0.1)
    opened.limiter.hit(A, cost=3)
    assert (opened.send().status, opened.calls) == (429, 4)


def test_a_window_holds_a_request_too(adapter, clock):
    opened, start = adapter({"limit": 1, "window": 60, "max_wait": 60}), clock.now
    assert opened.statuses("/", "/") == [200, 200] and clock.now == start + 60


def test_a_request_waits_for_a_slot_until_max_wait(adapter, clock):
    opened = adapter({"algorithm": "concurrency", "limit": 1, "window": "1h", "max_wait": "10ms"})
    start = clock.now
    with opened.limiter.reserve(A):
        assert opened.send().status == 429 and round(clock.now - start, 3) == 0.01
    assert opened.statuses("/", "/") == [200, 200]


def test_a_shadow_policy_holds_nobody(adapter, clock):
    opened, start = adapter(PACED | {"max_wait": 5, "mode": "shadow"}), clock.now
    assert opened.statuses("/", "/") == [200, 200] and clock.now == start


def test_an_imposed_ban_is_a_refusal(adapter):
    (opened := adapter()).limiter.ban(A, "1h")
    assert opened.send()["Retry-After"] == "3600"


def test_a_policys_limit_may_be_a_function(adapter):
    opened = adapter({"limit": lambda request: int(request.header("x-limit"))})
    assert opened.statuses("/", "/", "/", headers={"X-Limit": "2"}) == [200, 200, 429]
    assert opened.send(headers={"X-Limit": "5"})["X-RateLimit-Remaining"] == "2"


def test_so_may_the_short_forms(middleware):
    async def from_a_database(request):
        return 2

    is_async = middleware.__name__ == "AsgiAdapter"
    opened = middleware(limit=from_a_database if is_async else lambda request: 2, window="1m")
    assert opened.statuses("/", "/", "/") == [200, 200, 429]
    assert "a function/minute" in repr(opened.middleware.limiter)


@pytest.mark.needs("route")
class TestRouteLimits:
    def test_a_limit_replaces_the_rates_number(self, adapter_class):
        opened = adapter_class(adapter_class.limit("1/minute", limit=lambda request: 3))
        assert opened.statuses(*"////") == [200, 200, 200, 429]
        with pytest.raises(PolicyError, match="limit: the rate"):
            adapter_class.limit("1/minute", limit=3)

    def test_it_replaces_the_number_by_which_the_middleware_charged(self, adapter_class):
        limiter = Limiter(Policy("p", 100, 60, cost=2))
        opened = adapter_class(adapter_class.limit(limiter=limiter, limit=4), under=limiter)
        assert opened.statuses(*"///") == [200, 200, 429]

    def test_each_policy_has_its_key_cost_and_limit_and_is_settled(self, adapter_class, new_store):
        policies = [Policy(name, 1, 60, key="manual") for name in ("user", "org")]
        limiter, requests = Limiter(policies, **new_store()), []

        def keys(request):
            requests.append(request)
            return {"user": "ann", "org": "acme"}

        terms = {"key": keys, "cost": {"org": 40}, "limit": {"user": 5, "org": 100}}
        limit = adapter_class.limit(limiter=limiter, policy=["user", "org"], **terms)
        opened = adapter_class(limit)
        assert opened.send().status == 200
        opened.handler = lambda: limit.settle(requests[-1], {"org": 30})
        assert opened.send().status == 200
        opened.handler = lambda: limiter.settle(requests[-1], 2)
        assert limiter.peek("acme", "org", limit=100).remaining == 30
        terms["cost"]["org"] = 30
        assert opened.send().status == 200
        usage = limiter.usage(keys(None), limit=terms["limit"])
        assert (usage["user"].remaining, usage["org"].remaining) == (
            2,
            28,
        )


class TestOpenai:
    POLICIES = (
        {"name": "requests", "limit": 2},
        {"name": "Input Tokens", "limit": 9, "window": 360},
    )

    def test_each_policy_has_its_figures(self, adapter, clock):
        opened = adapter(*self.POLICIES, headers="openai")
        opened.send()
        clock.advance(52.5)
        assert {name: value for name, value in opened.send().lines if "ratelimit" in name} == {
            "x-ratelimit-limit-requests": "2",
            "x-ratelimit-remaining-requests": "0",
            "x-ratelimit-reset-requests": "7.5s",
            "x-ratelimit-limit-input-tokens": "9",
            "x-ratelimit-remaining-input-tokens": "7",
            "x-ratelimit-reset-input-tokens": "5m7.5s",
        }
        refusal = opened.send()
        assert (refusal["retry-after-ms"], refusal["x-ratelimit-reset-requests"]) == (
            "7500",
            "7.5s",
        )
        assert refusal.json()["error"] == {
            "message": "The limit of 2 for requests is used up. Try again in 7.5s.",
            "type": "requests",
            "param": None,
            "code": "rate_limit_exceeded",
        }

    def test_a_ban_is_called_one(self, adapter):
        opened = adapter({"name": "requests", "limit": 1, "ban": "1h"}, headers="openai")
        opened.send()
        message = "This client is banned under the limit for requests. Try again in 1h0m0s."
        assert opened.send().json()["error"]["message"] == message

    @pytest.mark.needs("response")
    @pytest.mark.parametrize(("theirs", "shown"), [("0", "0"), ("5000", "1")])
    def test_a_backends_own_figures_stay_if_they_are_stricter(self, adapter, theirs, shown):
        wish = {"X-Want-Header": f"X-RateLimit-Remaining-Requests={theirs}"}
        response = adapter(*self.POLICIES, headers="openai").send(headers=wish)
        assert response["x-ratelimit-remaining-requests"] == shown

    @pytest.mark.parametrize("algorithm", sorted(ALGORITHMS))
    def test_a_refusal_gives_its_true_cause(self, make, clock, algorithm):
        burst = 9 if algorithm == "leaky-bucket" else 0
        limiter = make([Policy("p", 10, "1d", algorithm=algorithm, burst=burst)])

        def error(key, cost):
            with pytest.raises(RateLimited) as raised, limiter.reserve(key, cost=cost):
                pass
            return json.loads(refusal(raised.value.verdict))["error"]

        limiter.hit("k", cost=7)
        clock.advance(1)
        assert "has 3 left, and this request needs more" in error("k", 4)["message"]
        limiter.hit("k", cost=3)
        assert "is used up" in error("k", 1)["message"]
        limiter.hit("other")
        limiter.ban("other", "1m")
        assert "is banned" in error("other", 1)["message"]
        assert error("other", 1)["code"] == "rate_limit_exceeded"

    def test_times_are_written_as_go_writes_them(self):
        seconds = (0, 0.0191, 1, 360, 3600, 90_061.001)
        written = ["0s", "20ms", "1s", "6m0s", "1h0m0s", "25h1m1.001s"]
        assert [span(round(each * 1e6)) for each in seconds] == written
