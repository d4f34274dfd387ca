"""Keeps tests apart under `manage.py test`, as the pytest plugin does under pytest."""

import functools
from typing import Any

from limitgate import testing
from limitgate._core.process import process


@functools.cache
def clear_before_each_test() -> None:
    """Django's test runner has no hook before a test, so this wraps `SimpleTestCase.run`."""
    if not process.in_django_tests:
        return
    from django.test import SimpleTestCase

    run = SimpleTestCase.run

    @functools.wraps(run)
    def run_afresh(*args: Any, **kwargs: Any) -> Any:
        testing.reset()
        return run(*args, **kwargs)

    SimpleTestCase.run = run_afresh  # type: ignore[method-assign]
