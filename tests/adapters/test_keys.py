"""What a key function may give, and what happens when it fails, through every adapter."""

import datetime
import enum
import ipaddress
import itertools
import json
import uuid

import pytest

from limitgate import Limiter, PolicyError
from tests.support.adapters import A, B

Plan = enum.Enum("Plan", "FREE PRO")


class Model:
    """Its text is never the same twice."""

    _texts = itertools.count()

    def __str__(self):
        return f"model {next(self._texts)}"


class DjangoUser(Model):
    is_authenticated = True

    def __init__(self, name):
        self.get_username = lambda: name


class FlaskUser(Model):
    is_authenticated = True

    def __init__(self, name):
        self.get_id = lambda: name


class Anonymous(Model):
    is_authenticated = False


def some_keys():
    """Keys that all differ, made anew on each call."""
    return [
        *["a", "b", 1, 2, b"c", b"\xff", uuid.UUID(int=1), uuid.UUID(int=2), *Plan],
        *map(ipaddress.ip_address, ["198.51.100.1", "198.51.100.2", "2001:db8::1"]),
        *[datetime.date(2030, 1, 1), datetime.date(2030, 1, 2), ("a", Plan.PRO), ("a", 1)],
        *[DjangoUser("ann"), DjangoUser("bob"), FlaskUser("cy"), FlaskUser("di")],
    ]


NO_KEYS = [
    (Model(), "Model"),
    (("tenant", Model()), "Model"),
    (object(), "object"),
    (1.5, "float"),
    ({1}, "set"),
]
LOOK_ALIKES = ["2001::17", "2001::42", "2024::17", "2024::42", "2001:db8::1", "2001:db8::2"]


@pytest.fixture
def keyed(adapter, adapter_class, new_store):
    """Opens each adapter on 1 a minute by a key function: the route limit's or the policy's."""

    def open_adapter(key):
        if "route" in adapter_class.abilities:
            return adapter_class(
                adapter_class.limit("1/minute", key=key, **new_store(fake_clock=False))
            )
        return adapter({"key": key})

    return open_adapter


def test_each_kind_of_key_has_its_own_counter(keyed):
    keys = some_keys()
    gate = keyed(lambda request: next(given))
    given = iter(keys + some_keys())
    assert [gate.send().status for _ in keys] == [200] * len(keys)
    assert [gate.send(peer=B).status for _ in keys] == [429] * len(keys)


def test_each_kind_of_key_has_its_own_counter_in_code(new_store):
    limiter, count = Limiter("1/minute", **new_store()), len(some_keys())
    allowed = [limiter.hit(key).allowed for key in some_keys() + some_keys()]
    assert allowed == [True] * count + [False] * count


@pytest.mark.needs("app")
def test_anything_else_is_an_error_that_names_its_type(keyed):
    for key, name in NO_KEYS:
        with pytest.raises(TypeError, match=name):
            keyed(lambda request, key=key: key).send()


@pytest.mark.parametrize(("key", "name"), NO_KEYS)
@pytest.mark.parametrize("call", ["hit", "peek", "reset", "reserve"])
def test_anything_else_is_an_error_in_code(call, key, name):
    with pytest.raises(TypeError, match=name):
        getattr(Limiter("1/minute"), call)(key)


def test_a_dict_is_taken_for_keys_by_policy():
    with pytest.raises(PolicyError, match='no policy is named "id"'):
        Limiter("1/minute").hit({"id": 1})


def test_text_that_looks_like_ipv6_is_not_counted_by_network(keyed):
    given = iter(LOOK_ALIKES * 2)
    gate = keyed(lambda request: next(given))
    assert [gate.send().status for _ in LOOK_ALIKES * 2] == [200] * 6 + [429] * 6


@pytest.mark.parametrize("fields", [{}, {"key": "manual"}, {"key": lambda request: None}])
def test_text_that_looks_like_ipv6_is_not_counted_by_network_in_code(new_store, fields):
    limiter = Limiter("1/minute", **fields, **new_store())
    allowed = [limiter.hit(key).allowed for key in ("2001::17", "2001::42", "2001::17")]
    assert allowed == [True, True, False]


@pytest.mark.needs("route")
def test_a_route_key_that_is_the_clients_own_address_is_counted_by_network(keyed):
    peers = ["2001:db8:1:1::1", "2001:db8:1:1::2", "2001:db8:2:1::1"]
    given = iter(peers)
    gate = keyed(lambda request: next(given))
    assert [gate.send(peer=peer).status for peer in peers] == [200, 429, 200]


def test_no_key_is_counted_by_address(keyed):
    given = iter([None, "", Anonymous(), None])
    gate = keyed(lambda request: next(given))
    assert [gate.send(peer=peer).status for peer in (A, A, A, B)] == [200, 429, 429, 200]


@pytest.mark.needs("app")
@pytest.mark.parametrize("field", ["key", "cost", "tier"])
def test_a_typo_in_a_policys_function_is_loud(adapter, field):
    gate = adapter({field: lambda request: request.haeders, "tiers": {"pro": {"limit": 2}}})
    with pytest.raises(AttributeError, match="haeders"):
        gate.send()


def raising(error):
    def function(request):
        raise error

    return function


NOBODY = None
ABSENT_INPUT = [
    lambda request: request.headers["X-Absent"],
    lambda request: [][0],
    lambda request: json.loads(""),
    lambda request: NOBODY.id,
    lambda request: NOBODY["id"],
    lambda request: int(NOBODY),
    lambda request: Anonymous().email,
    lambda request: Anonymous(),
    lambda request: "",
    lambda request: None,
]
MISTAKES = [
    (lambda request: request.haeders, AttributeError),
    (lambda request: DjangoUser("ann").emial, AttributeError),
    (lambda request: len(5), TypeError),
    (lambda request: int("five"), ValueError),
    (raising(RuntimeError), RuntimeError),
    (raising(AssertionError), AssertionError),
    (lambda request: 1 / 0, ZeroDivisionError),
]


@pytest.fixture(params=["sync", "async"])
def calling(request):
    """Makes a function, sync or async, that calls the next of some functions on each request."""

    def make(functions):
        remaining = iter(functions)

        def call(request):
            return next(remaining)(request)

        async def call_later(request):
            return call(request)

        return call if request.param == "sync" else call_later

    return make


@pytest.mark.needs("route")
@pytest.mark.parametrize("term", ["key", "tier"])
def test_a_routes_function_falls_back_on_absent_input(adapter_class, new_store, calling, term):
    options = {term: calling(ABSENT_INPUT + ABSENT_INPUT), "tiers": {"pro": {"limit": 99}}}
    gate = adapter_class(adapter_class.limit("20/minute", **options, **new_store(fake_clock=False)))
    sent = [gate.send() for _ in ABSENT_INPUT] + [gate.send(peer=B)]
    left = [int(each["X-RateLimit-Remaining"]) for each in sent]
    assert left == [*range(19, 19 - len(ABSENT_INPUT), -1), 19]


@pytest.mark.needs("route")
@pytest.mark.parametrize("term", ["key", "tier"])
def test_a_mistake_in_a_routes_function_is_loud(adapter_class, new_store, calling, term):
    options = {term: calling(each for each, _ in MISTAKES), "tiers": {"pro": {"limit": 99}}}
    gate = adapter_class(adapter_class.limit("20/minute", **options, **new_store(fake_clock=False)))
    for _, error in MISTAKES:
        with pytest.raises(error):
            gate.send()
    assert gate.calls == 0
