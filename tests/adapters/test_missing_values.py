"""A key or a condition that never finds its value is logged once, and shows in a metric."""

import itertools
import re

import pytest

from tests.support.tokens import SECRET, bearer, forged

_numbers = itertools.count()


@pytest.fixture
def typo():
    """A process logs each name once."""
    return f"typo-{next(_numbers)}"


def metric(app):
    return int(re.search(r"(?m)^limitgate_missing_values_total (\d+)", app.limiter.metrics())[1])


def send(app, count, **request):
    for _ in range(count):
        app.send(**request)


def test_a_key_is_reported_until_a_request_has_it(adapter, logged, typo):
    app = adapter({"key": ["ip", f"header:{typo}"], "limit": 99})
    send(app, 9)
    assert (logged(), metric(app)) == ([], 0)
    send(app, 11)
    [line] = logged()
    assert (f"has had header:{typo}." in line.getMessage(), metric(app)) == (True, 2)
    app.send(headers={typo: "a"})
    send(app, 10)
    assert metric(app) == 2


@pytest.mark.one_store
def test_a_key_function_is_watched_too(adapter, logged, typo):
    send(adapter({"name": typo, "key": lambda request: None, "limit": 99}), 10)
    assert f'a key for "{typo}"' in logged()[0].getMessage()


@pytest.mark.one_store
@pytest.mark.needs("route")
@pytest.mark.parametrize("option", ["key", "login"])
def test_so_are_a_route_limits_own(adapter_class, logged, typo, option):
    value = f"cookie:{typo}" if option == "key" else typo
    app = adapter_class(adapter_class.limit("99/hour", name=typo, **{option: value}))
    send(app, 10, method="POST")
    assert sum(typo in each.getMessage() for each in logged()) == 1


@pytest.mark.one_store
def test_a_claim_that_a_verified_token_lacks_is_reported_at_once(adapter, logged, typo):
    app = adapter({"key": f"claim:{typo}", "limit": 99}, jwt={"secret": SECRET})
    send(app, 2, headers=bearer(sub="secret", org={"id": 7}))
    [line] = logged()
    assert f"claim:{typo} (the last token is verified" in line.getMessage()
    assert "has ['sub', 'org.id']" in line.getMessage()
    assert metric(app) == 2


@pytest.mark.one_store
def test_tokens_that_never_verify_are_reported_with_the_reason(adapter, logged, typo):
    app = adapter({"key": f"claim:{typo}", "limit": 99}, jwt={"secret": SECRET})
    send(app, 10, headers=forged(**{typo: 1}))
    assert "its signature is wrong" in logged()[0].getMessage()


@pytest.mark.one_store
def test_a_mistyped_issuer_is_reported_though_another_works(adapter, logged):
    issuers = [{"secret": SECRET, "issuer": name} for name in ("good", "typed")]
    app = adapter({"key": ["claim:iss", "claim:sub"], "limit": 99}, jwt=issuers)
    send(app, 1, headers=bearer(iss="good", sub="a"))
    assert (logged(), metric(app)) == ([], 0)
    send(app, 3, headers=bearer(iss="typed/", sub="b"))
    [line] = logged()
    assert "not in jwt.issuer. It has iss 'typed/'" in line.getMessage()
    assert metric(app) >= 3


@pytest.mark.one_store
def test_a_free_users_token_is_no_sign_of_a_mistyped_tier(adapter, logged, typo):
    tiers = {"pro": {f"claim:{typo}": ["pro"]}}
    app = adapter(
        {"limit": 99, "tiers": {"pro": {"limit": 999}}}, jwt={"secret": SECRET}, tiers=tiers
    )
    send(app, 5, headers=bearer(sub="a"))
    assert not logged()


@pytest.mark.parametrize("place", ["when", "unless", "allow", "deny"])
def test_a_condition_is_reported_after_a_hundred_requests(middleware, logged, typo, place):
    app = middleware(limit=999, **{place: {f"arg:{typo}": ["a"]}})
    send(app, 99)
    assert not logged()
    send(app, 1)
    assert f"arg:{typo}" in logged()[0].getMessage()
