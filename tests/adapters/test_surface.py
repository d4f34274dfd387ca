"""What users see of `Limiter` and `Request`, and how their arguments are taken."""

import asyncio
import enum
from unittest import mock

import pytest

from limitgate import Hold, Limiter, Policy, PolicyError, Request, asgi, wsgi
from tests.support.adapters import A

REQUEST_NAMES = {"method", "path", "host", "ip", "header", "arg", "cookie", "raw"}
LIMITER_NAMES = {
    *["hit", "peek", "reset", "ahit", "apeek", "areset"],
    *["acquire", "aacquire", "pace", "ban", "aban", "unban", "aunban", "usage", "ausage", "settle"],
    *["reserve", "reload", "metrics", "from_file", "close"],
}


def public_names(value):
    return {name for name in dir(value) if not name.startswith("_")}


def test_a_limiter_shows_only_what_is_documented():
    assert public_names(Limiter) == public_names(Limiter("1/minute")) == LIMITER_NAMES


def test_a_request_shows_only_what_is_documented():
    assert public_names(Request()) == REQUEST_NAMES


def test_every_adapter_gives_functions_such_a_request(adapter):
    seen = []
    adapter({"key": seen.append}).send()
    [request] = seen
    assert isinstance(request, Request)
    assert public_names(request) == REQUEST_NAMES


def test_a_request_can_be_built_to_test_a_function():
    headers = {"Host": "API.example:8080", "X-Key": "k", "cookie": "c=2"}
    request = Request(method="POST", path="/x", ip=A, headers=headers, query="a=1&b=%C3%A9")
    assert (request.method, request.path) == ("POST", "/x")
    assert (request.ip, request.host) == (A, "api.example")
    assert (request.header("x-KEY"), request.cookie("c")) == ("k", "2")
    assert (request.arg("a"), request.arg("b")) == ("1", "é")


def test_every_part_of_a_request_is_optional():
    request = Request()
    assert (request.method, request.path) == ("GET", "/")
    assert [request.header("a"), request.arg("a"), request.cookie("a")] == [None] * 3


def test_a_misspelt_argument_gets_the_nearest_name():
    with pytest.raises(PolicyError, match=r'algoritm: .*did you mean "algorithm"'):
        Limiter("5/minute", algoritm="token-bucket")


@pytest.mark.parametrize("field", ["limit", "window"])
def test_a_rate_string_takes_no_second_number(field):
    with pytest.raises(PolicyError, match=field):
        Limiter("5/minute", **{field: 100})


@pytest.mark.needs("route")
@pytest.mark.parametrize("field", ["limit", "window"])
def test_a_routes_rate_string_takes_no_second_number(adapter_class, field):
    with pytest.raises(PolicyError, match=field):
        adapter_class.limit("5/minute", **{field: 100})


def test_a_policys_cost_is_the_default_in_code(new_store):
    limiter = Limiter("5/minute", cost=3, **new_store())
    assert limiter.hit("k").remaining == 2
    assert not limiter.peek("k")
    assert not asyncio.run(limiter.apeek("k"))
    assert limiter.hit("k", cost=1).remaining == 1
    assert asyncio.run(limiter.ahit("async")).remaining == 2
    with limiter.reserve("held") as hold:
        assert hold.decision.remaining == 2


@pytest.mark.parametrize("query", ["a=1&b=x+y", "?a=1&b=x+y", {"a": 1, "b": ["x y", "z"]}])
def test_a_query_is_text_or_a_mapping(query):
    request = Request(path="/?c=3", query=query)
    assert [request.arg(name) for name in "abc"] == ["1", "x y", "3"]


def test_members_of_a_str_enum_stand_for_their_values():
    word = enum.Enum("Word", {"API": "api", "BUCKET": "token-bucket", "COST": "tokens"}, type=str)
    assert Policy("a", 1, 1, cost=word.COST).cost == "tokens"
    limiter = Limiter([Policy(word.API, 9, "1h", algorithm=word.BUCKET)])
    assert limiter.hit({word.API: "k"}, cost={word.API: 2}).remaining == 7
    assert limiter.hit("k", [word.API]).remaining == 6


def test_a_cost_may_be_any_kind_of_integer():
    three = type("Three", (), {"__index__": lambda self: 3})()
    assert Limiter("9/hour").hit("k", cost=three).remaining == 6


def test_a_mock_has_the_documented_attributes():
    assert hasattr(mock.create_autospec(Hold, instance=True), "decision")
    for adapter in asgi, wsgi:
        assert hasattr(mock.create_autospec(adapter.RateLimitMiddleware, instance=True), "limiter")
