"""Keeps the tests of an app apart. pytest loads this by itself."""

import pytest

from limitgate import testing


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests() -> None:
    """The earliest hook: a conftest.py may import the app."""
    testing.isolate()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup() -> None:
    testing.reset()
