"""The behaviour suite: a test that takes `adapter` runs through every adapter, on every store.

Where a behaviour cannot concern an adapter, mark the test with what it `needs` of `ABILITIES`.
To add an adapter, subclass `FakeAdapter` or `RouteAdapter`, and list it in `ADAPTERS`.
"""

import itertools

import pytest

from limitgate import Limiter, Policy
from tests.support import framework_adapters, throttle_adapters
from tests.support.adapters import ABILITIES, AsgiAdapter, WsgiAdapter
from tests.support.gate_adapters import ForwardAuthAdapter, GateAdapter

ADAPTERS = {
    "asgi": AsgiAdapter,
    "wsgi": WsgiAdapter,
    "django": framework_adapters.DjangoAdapter,
    "django_async": framework_adapters.DjangoAsyncAdapter,
    "fastapi_route": framework_adapters.FastapiAdapter,
    "flask_route": framework_adapters.FlaskAdapter,
    "django_route": framework_adapters.DjangoViewAdapter,
    "django_async_route": framework_adapters.DjangoAsyncViewAdapter,
    "drf_throttle": throttle_adapters.DrfAdapter,
    "ninja_throttle": throttle_adapters.NinjaAdapter,
    "gate": GateAdapter,
    "forward_auth": ForwardAuthAdapter,
}


def pytest_configure(config):
    abilities = "; ".join(f'"{name}" {meaning}' for name, meaning in ABILITIES.items())
    config.addinivalue_line(
        "markers", f"needs(*abilities): only the adapters with these: {abilities}"
    )
    config.addinivalue_line("markers", "one_store: no store plays a part, so shared memory will do")


def pytest_generate_tests(metafunc):
    if "adapter_class" in metafunc.fixturenames:
        needed = {each for mark in metafunc.definition.iter_markers("needs") for each in mark.args}
        able = {name: adapter for name, adapter in ADAPTERS.items() if needed <= adapter.abilities}
        assert able, f"no adapter has all of {needed}"
        metafunc.parametrize("adapter_class", able.values(), ids=able)
    if "store_kind" in metafunc.fixturenames:
        is_one = metafunc.definition.get_closest_marker("one_store")
        metafunc.parametrize("store_kind", ["shm"] if is_one else ["shm", "redis"])


@pytest.fixture(params=["asgi", "wsgi"])
def middleware(request):
    """Each middleware's fake adapter, which takes the middleware's arguments."""
    return ADAPTERS[request.param]


@pytest.fixture
def new_store(request, store_kind, clock):
    """Gives the settings of an empty store on the fake clock, once for each kind of store.

    A route limit's rate string takes no clock, so it needs `fake_clock=False`.
    """
    numbers = itertools.count()
    server = request.getfixturevalue("shared_redis") if store_kind == "redis" else None

    def settings(fake_clock=True):
        number = next(numbers)
        if server and not number:
            server.do("FLUSHALL")
        url = f"{server.url}/{number}" if server else f"shm://adapter-{number}"
        # With "deny", no test can pass on the fallback for a Redis that failed.
        strict = {"on_store_error": "deny", "store_timeout": 10}
        return {"store": url, "capacity": 100} | strict | ({"clock": clock} if fake_clock else {})

    return settings


@pytest.fixture
def open_on(adapter_class):
    """Opens each adapter on a limiter. A route limit applies the policies that are named."""

    def open_adapter(limiter, names=None):
        if "route" in adapter_class.abilities:
            opened = adapter_class(adapter_class.limit(limiter=limiter, policy=names))
        else:
            opened = adapter_class(limiter=limiter)
        opened.limiter = limiter
        return opened

    return open_adapter


@pytest.fixture
def adapter(open_on, new_store):
    """Opens each adapter on one or more policies, given as dicts that default to 1 a minute."""

    def open_adapter(*policies, **settings):
        named = [
            Policy(**{"name": f"p{index}", "limit": 1, "window": 60} | fields)
            for index, fields in enumerate(policies or [{}])
        ]
        return open_on(Limiter(named, **new_store() | settings), [each.name for each in named])

    return open_adapter


@pytest.fixture
def logged(caplog):
    """Gives the records that limitgate has logged, without those of the frameworks."""
    return lambda: [each for each in caplog.records if each.name.startswith("limitgate")]
