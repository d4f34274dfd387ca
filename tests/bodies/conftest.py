import pytest

from limitgate import Limiter, Policy
from tests.support.body_adapters import BODY_ADAPTERS
from tests.support.redis import STRICT


@pytest.fixture(params=BODY_ADAPTERS)
def adapter(request, clock):
    """Opens each adapter that reads bodies on policies, which default to 1 an hour."""

    def open_adapter(*policies, **settings):
        named = [
            Policy(**{"name": f"p{index}", "limit": 1, "window": "1h"} | fields)
            for index, fields in enumerate(policies)
        ]
        limiter = Limiter(named, clock=clock, **{"capacity": 100} | settings)
        return BODY_ADAPTERS[request.param](limiter)

    return open_adapter


@pytest.fixture(params=["shm", "redis"])
def in_store(request):
    """The settings of each kind of store, empty."""
    if request.param == "shm":
        return {"store": "shm://bodies"}
    (server := request.getfixturevalue("shared_redis")).do("FLUSHALL")
    return {"store": server.url} | STRICT
