"""A limit of 0, and refusals in the user's own words, through every adapter."""

import pytest

from limitgate import Limiter, Policy
from tests.support.adapters import B

pytestmark = pytest.mark.one_store


@pytest.mark.parametrize(
    "algorithm", ["fixed-window", "sliding-window", "token-bucket", "concurrency"]
)
def test_a_limit_of_0_refuses_all_for_ever(adapter, algorithm):
    gate = adapter({"limit": 0, "algorithm": algorithm, "cost": 0})
    for response in (gate.send(), gate.send()):
        assert (response.status, response["X-RateLimit-Limit"]) == (429, "0")
        assert ("Retry-After" in response, response.json()["retry_after"]) == (False, None)


def test_a_tier_may_open_or_close_a_policy(adapter):
    members = {"other": {"ip": B}}
    gate = adapter({"limit": 0, "tiers": {"other": {"limit": 1}}}, tiers=members)
    assert gate.statuses("/") + gate.statuses("/", "/", peer=B) == [429, 200, 429]
    gate = adapter({"burst": 5, "tiers": {"other": {"limit": 0}}}, tiers=members)
    assert gate.statuses("/") + gate.statuses("/", peer=B) == [200, 429]


def test_a_rate_of_0_in_code(new_store):
    assert Limiter("0/minute", ban="1m", **new_store()).hit("k").retry_after == float("inf")


def test_a_refusal_in_the_settings(adapter):
    refusal = {"status": 503, "content_type": "text/html", "body": "{policy}: {retry_after} s {é}"}
    gate = adapter({"name": "<a>"}, refusal=refusal)
    assert gate.send().status == 200
    response = gate.send()
    assert (response.status, response["Retry-After"]) == (503, "60")
    assert response["Content-Type"] == "text/html; charset=utf-8"
    assert response.body.decode() == "&lt;a&gt;: 60 s {é}"


def test_a_policys_refusal_takes_what_it_leaves_out_from_the_settings(adapter):
    body = '{"why": "{policy}", "wait": {retry_after}, "limit": {limit}}'
    common = {"status": 503, "content_type": "application/problem+json", "body": body}
    response = adapter(
        {"name": 'a"', "limit": 0, "refusal": {"status": 403}}, refusal=common
    ).send()
    assert (response.status, response.json()) == (403, {"why": 'a"', "wait": None, "limit": 0})
    response = adapter({"limit": 0, "refusal": {"body": "No"}}, refusal=common).send()
    assert (response.status, response.body) == (503, b"No")
    assert response["Content-Type"] == "text/plain; charset=utf-8"


def test_a_status_alone_keeps_the_usual_body(adapter):
    response = adapter({"limit": 0}, refusal={"status": 503}).send()
    assert response.json() == {"error": "Service Unavailable", "policy": "p0", "retry_after": None}


def test_a_refusal_raised_in_a_handler_keeps_its_policys_words(middleware):
    inner = Limiter([Policy("sms", 0, 60, refusal={"status": 402, "body": "Pay"})])
    gate = middleware(limiter=Limiter("9/minute", refusal={"status": 503}))
    gate.handler = inner.reserve("k").__enter__
    assert ((response := gate.send()).status, response.body) == (402, b"Pay")


def test_on_limited_is_asked_whatever_the_status(middleware):
    asked = []
    limiter = Limiter("0/minute", refusal={"status": 503})
    gate = middleware(limiter=limiter, on_limited=lambda request, decision: asked.append(decision))
    assert (gate.send().status, len(asked)) == (503, 1)
