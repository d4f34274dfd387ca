"""The behaviour suite: a test that takes `door` runs through every door, on every store.

Where a behaviour cannot concern a door, mark the test with what it `needs` of `ABILITIES`. To add
a door, subclass `FakeDoor` or `RouteDoor`, and list it in `DOORS`.
"""

import itertools

import pytest

from limitgate import Limiter, Policy
from tests.support import framework_doors, throttle_doors
from tests.support.doors import ABILITIES, AsgiDoor, WsgiDoor
from tests.support.gate_doors import ForwardAuthDoor, GateDoor

DOORS = {
    "asgi": AsgiDoor,
    "wsgi": WsgiDoor,
    "django": framework_doors.DjangoDoor,
    "django_async": framework_doors.DjangoAsyncDoor,
    "fastapi_route": framework_doors.FastapiDoor,
    "flask_route": framework_doors.FlaskDoor,
    "django_route": framework_doors.DjangoViewDoor,
    "django_async_route": framework_doors.DjangoAsyncViewDoor,
    "drf_throttle": throttle_doors.DrfDoor,
    "ninja_throttle": throttle_doors.NinjaDoor,
    "gate": GateDoor,
    "forward_auth": ForwardAuthDoor,
}


def pytest_configure(config):
    abilities = "; ".join(f'"{name}" {meaning}' for name, meaning in ABILITIES.items())
    config.addinivalue_line("markers", f"needs(*abilities): only the doors with these: {abilities}")
    config.addinivalue_line("markers", "one_store: no store plays a part, so shared memory will do")


def pytest_generate_tests(metafunc):
    if "door_class" in metafunc.fixturenames:
        needed = {each for mark in metafunc.definition.iter_markers("needs") for each in mark.args}
        able = {name: door for name, door in DOORS.items() if needed <= door.abilities}
        assert able, f"no door has all of {needed}"
        metafunc.parametrize("door_class", able.values(), ids=able)
    if "store_kind" in metafunc.fixturenames:
        is_one = metafunc.definition.get_closest_marker("one_store")
        metafunc.parametrize("store_kind", ["shm"] if is_one else ["shm", "redis"])


@pytest.fixture(params=["asgi", "wsgi"])
def middleware(request):
    """Each middleware's fake door, which takes the middleware's arguments."""
    return DOORS[request.param]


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
        url = f"{server.url}/{number}" if server else f"shm://door-{number}"
        # With "deny", no test can pass on the fallback for a Redis that failed.
        strict = {"on_store_error": "deny", "store_timeout": 10}
        return {"store": url, "capacity": 100} | strict | ({"clock": clock} if fake_clock else {})

    return settings


@pytest.fixture
def open_on(door_class):
    """Opens each door on a limiter. A route limit applies the policies that are named."""

    def open_door(limiter, names=None):
        if "route" in door_class.abilities:
            opened = door_class(door_class.limit(limiter=limiter, policy=names))
        else:
            opened = door_class(limiter=limiter)
        opened.limiter = limiter
        return opened

    return open_door


@pytest.fixture
def door(open_on, new_store):
    """Opens each door on one or more policies, given as dicts that default to 1 a minute."""

    def open_door(*policies, **settings):
        named = [
            Policy(**{"name": f"p{index}", "limit": 1, "window": 60} | fields)
            for index, fields in enumerate(policies or [{}])
        ]
        return open_on(Limiter(named, **new_store() | settings), [each.name for each in named])

    return open_door


@pytest.fixture
def logged(caplog):
    """Gives the records that limitgate has logged, without those of the frameworks."""
    return lambda: [each for each in caplog.records if each.name.startswith("limitgate")]
