"""The Django app, and keeping tests apart under `manage.py test`."""

import functools
from typing import Any

from django.apps import AppConfig

from limitgate import testing
from limitgate._core.process import process


class LimitgateConfig(AppConfig):
    """Listing "limitgate.django" in INSTALLED_APPS has `manage.py check` load its system check."""

    name = "limitgate.django"
    label = "limitgate"

    def ready(self) -> None:
        clear_before_each_test()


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
