"""Tests against real servers. Those outside `QUICK` are slow without being marked."""

import contextlib

import pytest

from tests.support.gates import Gate, start_backend, write_policies
from tests.support.servers import ROOT, free_port

QUICK = ("test_workers", "test_gate_limits", "test_forward_auth", "test_django")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent == ROOT / "tests" / "servers" and item.path.stem not in QUICK:
            item.add_marker("slow")


@pytest.fixture(scope="session")
def backend():
    with start_backend(port=free_port()) as server:
        server.url = f"http://127.0.0.1:{server.port}"
        yield server


@pytest.fixture
def start_gate(tmp_path, backend):
    """Starts a gate with three workers before the backend."""
    with contextlib.ExitStack() as stack:

        def start(*policies, options=(), upstream=backend.url, workers=3, process=(), **settings):
            file = write_policies(tmp_path / "policies.json", *policies, **settings)
            return stack.enter_context(
                Gate(file, "--upstream", upstream, *options, workers=workers, **dict(process))
            )

        yield start


@pytest.fixture(params=["shared memory", "redis"])
def store_settings(request):
    """The settings of a policy file for each kind of store."""
    if request.param != "redis":
        return {}
    (redis := request.getfixturevalue("shared_redis")).do("FLUSHALL")
    return {"store": redis.url, "store_timeout": 10, "on_store_error": "deny"}
