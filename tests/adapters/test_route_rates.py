"""A route limit's rate function, `on_limited` and bans, in every framework."""

import asyncio
import contextlib
import copy
from datetime import UTC, datetime

import django.http
import fastapi
import pytest

from limitgate import Limiter, PolicyError
from tests.support.adapters import A, B
from tests.support.framework_adapters import FastapiAdapter, FlaskAdapter

pytestmark = pytest.mark.needs("route")


def rate_in_header(request):
    return request.headers["X-Rate"]


async def async_rate_in_header(request):
    return rate_in_header(request)


def at(rate):
    return {"headers": {"X-Rate": rate}}


@pytest.mark.parametrize("function", [rate_in_header, async_rate_in_header])
def test_a_function_gives_the_rate_and_a_new_number_keeps_the_count(
    adapter_class, new_store, function
):
    app = adapter_class(adapter_class.limit(function, **new_store(fake_clock=False)))
    assert app.statuses(*"///", **at("2/hour")) == [200, 200, 429]
    assert app.statuses(*"//", **at("100/day; 3/hour")) == [200, 429]
    refusal = app.send(**at("9/hour; 1/day; 5/day"))
    assert (refusal.status, refusal["X-RateLimit-Limit"]) == (429, "1")
    assert refusal.json()["policy"].startswith("per day ")
    assert app.send(**at("9/hour"))["X-RateLimit-Remaining"] == "5"


@pytest.mark.parametrize("form", ["rate", "function", "policy", "policy of the middleware"])
def test_a_function_of_the_frameworks_request_gives_the_anchor(adapter_class, new_store, form):
    def reset_on(response):
        return datetime.fromtimestamp(int(response["X-RateLimit-Reset"]), UTC).day

    def since(request):
        return request.headers["X-Since"]

    if "policy" in form:
        limiter = Limiter("2/month", name="plan", calendar="UTC", **new_store())
        limit = adapter_class.limit(limiter=limiter, anchor=since)
    else:
        rate = "2/month" if form == "rate" else lambda: "2/month"
        limit = adapter_class.limit(rate, calendar="UTC", anchor=since, **new_store())
    app = adapter_class(limit, under=limiter if "middleware" in form else None)
    sent = [app.send(headers={"X-Since": "2026-03-17"}) for _ in range(3)]
    assert [(each.status, reset_on(each)) for each in sent] == [(200, 17), (200, 17), (429, 17)]
    assert reset_on(app.send(peer=B)) == 1


def test_a_routes_anchor_may_be_fixed_and_keeps_the_tier(adapter_class, new_store):
    tiered = {"tiers": {"pro": {"limit": 3}}, "tier": lambda request: "pro"}
    limiter = Limiter("1/month", name="plan", calendar="UTC", **tiered, **new_store())
    app = adapter_class(adapter_class.limit(limiter=limiter, anchor="2026-03-17"), under=limiter)
    assert app.statuses(*"////") == [200, 200, 200, 429]


def test_an_anchor_needs_a_calendar(adapter_class):
    for arguments in ({"rate": "9/hour"}, {"limiter": Limiter("9/hour")}):
        with pytest.raises(PolicyError, match=r"anchor: .*calendar"):
            adapter_class.limit(**arguments, anchor=lambda: "2026-03-17")


def test_a_rate_function_may_take_no_argument_and_is_not_asked_when_skipped(adapter_class):
    config = {"RATE": "1/hour"}
    app = adapter_class(adapter_class.limit(lambda: config["RATE"], skip=lambda: not config))
    assert app.statuses(*"//") == [200, 429]
    config["RATE"] = "2/hour"
    assert app.statuses(*"//") == [200, 429]
    config.clear()
    assert app.statuses("/") == [200]


def test_two_rate_functions_on_a_route_are_apart(adapter_class):
    limits = [adapter_class.limit(lambda: "2/hour", store="shm://one") for _ in "ab"]
    assert adapter_class(*limits).statuses(*"///") == [200, 200, 429]


@pytest.mark.parametrize(("given", "said"), [(None, "gave null"), ("often", "is not a rate")])
def test_a_function_that_gives_no_rate_admits_nothing(adapter_class, given, said):
    app = adapter_class(adapter_class.limit(lambda: given))
    with pytest.raises(PolicyError, match=said):
        app.send()
    assert app.calls == 0


def test_a_rate_function_is_checked_when_it_is_made(adapter_class):
    for wrong in ({"brust": 1}, {"algorithm": "leaky"}, {"limit": lambda: 1}):
        with pytest.raises(PolicyError, match=next(iter(wrong))):
            adapter_class.limit(lambda: "1/hour", **wrong)


@pytest.mark.parametrize("rate", ["1/hour", lambda: "1/hour"], ids=["text", "function"])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_worker_bans_on_routes_that_it_has_not_served(adapter_class, new_store, rate, is_async):
    store = new_store(fake_clock=False)
    limits = [adapter_class.limit(rate, **store) for _ in "ab"]
    busy, idle = (adapter_class(limit, paths=["/a", "/b"]) for limit in limits)
    with idle.context():
        asyncio.run(limits[1].aban(A, "2h")) if is_async else limits[1].ban(A, "2h")
    assert busy.statuses("/a", "/b") + busy.statuses("/a", peer=B) == [429, 429, 200]
    assert int(busy.send("/a")["Retry-After"]) > 3600
    with idle.context():
        limits[1].reset(A)
    # In a test, each is a host of its own, and `busy` remembers Redis's refusal for a second.
    fresh = adapter_class(adapter_class.limit(rate, **store), paths=["/a", "/b"])
    assert fresh.statuses("/b") == [200]


@pytest.mark.parametrize("is_async", [False, True])
def test_unban_keeps_the_usage(adapter_class, is_async):
    app = adapter_class(limit := adapter_class.limit("2/hour"))
    app.send()
    with app.context():
        limit.ban(A, "1h")
        asyncio.run(limit.aunban(A)) if is_async else limit.unban(A)
    assert app.statuses(*"//") == [200, 429]


def test_a_test_may_ban_before_its_first_request(adapter_class):
    app = adapter_class(limit := adapter_class.limit("5/hour"), paths=["/a", "/b"])
    with (
        contextlib.nullcontext()
        if isinstance(app, FastapiAdapter | FlaskAdapter)
        else app.context()
    ):
        limit.ban(A, "1h")
    assert app.statuses("/a", "/b") + app.statuses("/a", peer=B) == [429, 429, 200]


def test_a_copy_is_the_same_limit(adapter_class):
    limit = adapter_class.limit("1/hour")
    app = adapter_class(*copy.deepcopy([limit]))
    assert app.statuses(*"//") == [200, 429]
    with app.context():
        limit.reset(A)
    assert app.statuses("/") == [200]


def response_for(adapter_class, text):
    if adapter_class is FlaskAdapter:
        return text, 503
    kind = fastapi.Response if adapter_class is FastapiAdapter else django.http.HttpResponse
    response = kind(text)
    response.status_code = 503
    return response


@pytest.mark.parametrize("is_async", [False, True])
def test_on_limited_answers_for_its_own_limit_only(adapter_class, is_async):
    def on_limited(request, decision):
        text = request.headers.get("X-Say")
        return text and response_for(adapter_class, f"{text} {decision.limit}")

    async def async_on_limited(request, decision):
        return on_limited(request, decision)

    own = adapter_class.limit("1/hour", on_limited=async_on_limited if is_async else on_limited)
    app = adapter_class(own, adapter_class.limit("1/day", key="global"))
    say = {"headers": {"X-Say": "over"}}
    assert app.statuses("/", **say) + app.statuses("/", peer=B, **say) == [200, 429]
    app = adapter_class(own, under=Limiter("9/hour"))
    sent = [app.send(**say), app.send(**say), app.send()]
    assert [each.status for each in sent] == [200, 503, 429]
    assert (sent[1].body, sent[1]["Retry-After"]) == (b"over 1", "3600")


def test_a_daily_quota_with_no_store_is_refused_where_it_is_written(adapter_class, monkeypatch):
    monkeypatch.setattr("limitgate._core.process.process.is_isolated", False)
    with pytest.raises(PolicyError, match="LIMITGATE_STORE"):
        adapter_class.limit("3/day", calendar="Asia/Manila")
    monkeypatch.setenv("LIMITGATE_STORE", "shm://one")
    limit = adapter_class.limit("3/day", calendar="Asia/Manila", name=adapter_class.__name__)
    assert adapter_class(limit).send()["X-RateLimit-Remaining"] == "2"


def test_a_limit_counts_in_the_store_of_each_app_that_uses_it(adapter_class):
    limit = adapter_class.limit("1/hour")
    apps = [adapter_class(limit, under=Limiter("9/hour", store=f"shm://{name}")) for name in "aba"]
    assert [each.send().status for each in apps] == [200, 200, 429]
