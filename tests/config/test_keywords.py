"""Keyword arguments: their types list every field, and a wrong one gets its remedy."""

import pytest

from limitgate import Limiter, Policy, PolicyError, asgi, wsgi
from limitgate._config import keywords
from limitgate._config.schema import Settings
from limitgate.flask import rate_limit

SETTINGS = set(Settings.fields) - {"policies"} | {"clock"}
ALL = SETTINGS | set(Policy.fields)


@pytest.mark.parametrize(
    ("typed", "names"),
    [
        (keywords.SettingsKeywords, SETTINGS),
        (keywords.RateKeywords, ALL - {"limit", "window"}),
        (keywords.ShortFormKeywords, ALL - {"tier"}),
        (
            keywords.RouteKeywords,
            ALL - {"limit", "window", "key", "cost", "prices", "tier", "anchor", "path", "host"},
        ),
    ],
)
def test_the_keywords_are_the_fields(typed, names):
    assert (typed.__optional_keys__, typed.__required_keys__) == (names, set())


@pytest.mark.parametrize(
    ("make", "first"),
    [(Limiter, "5/minute"), (asgi.RateLimitMiddleware, print), (wsgi.RateLimitMiddleware, print)],
)
@pytest.mark.parametrize(
    ("typo", "remedy"),
    [("limt", 'did you mean "limit"'), ("stroe", 'did you mean "store"'), ("zzz", "burst.*exempt")],
)
def test_suggestions_draw_on_fields_and_settings(make, first, typo, remedy):
    with pytest.raises(PolicyError, match=f"{typo}: unknown field; .*{remedy}"):
        make(first, **{typo: 100})


@pytest.mark.parametrize("name", ["limit", "window"])
def test_a_rate_string_leaves_no_room_for_its_own_numbers(name):
    with pytest.raises(PolicyError, match=f'{name}: the rate "5/minute" sets this; remove it'):
        Limiter("5/minute", **{name: 100})


def test_a_field_beside_policies_is_sent_to_the_policy():
    with pytest.raises(PolicyError, match="algorithm: this is a field of a policy; put it in each"):
        Limiter([Policy("p", 5, 60)], algorithm="token-bucket")


@pytest.mark.parametrize(
    ("given", "meant"),
    [("exempt_when", "skip"), ("key_func", "key"), ("storage_uri", "store"), ("logn", "login")],
)
def test_a_route_limit_suggests_its_own_arguments(given, meant):
    with pytest.raises(PolicyError, match=f'{given}: unknown field; did you mean "{meant}"'):
        rate_limit("5/minute", **{given: print})


def test_a_rate_that_is_not_text_gets_its_remedy():
    with pytest.raises(PolicyError, match='give a rate, as in "5/minute; 99/day"'):
        rate_limit(["5/minute", "9/hour"])
