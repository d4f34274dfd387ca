import contextlib

import pytest

from tests.support.gates import Gate, start_backend, write_policies
from tests.support.servers import free_port


@pytest.fixture(scope="session")
def backend():
    with start_backend(port=free_port()) as server:
        server.url = f"http://127.0.0.1:{server.port}"
        yield server


@pytest.fixture
def start_gate(tmp_path, backend):
    """Starts a gate with three workers before the backend."""
    with contextlib.ExitStack() as stack:

        def start(*policies, options=(), upstream=backend.url, workers=3, **settings):
            file = write_policies(tmp_path / "policies.json", *policies, **settings)
            return stack.enter_context(
                Gate(file, "--upstream", upstream, *options, workers=workers)
            )

        yield start
