"""The system check."""

from typing import Any

from django.conf import settings
from django.core import checks
from django.utils.module_loading import import_string

from limitgate._config import lint
from limitgate._core.errors import PolicyError
from limitgate.django.conf import checked_settings, writes_a_limit
from limitgate.django.middleware import RateLimitMiddleware

_MIDDLEWARE = "limitgate.django.RateLimitMiddleware"


def register() -> None:
    checks.register(_check, checks.Tags.security)


def _check(**_: Any) -> list[checks.CheckMessage]:
    try:
        configured = checked_settings()
    except PolicyError as error:
        return [checks.Error(str(f), obj="LIMITGATE", id="limitgate.E001") for f in error.faults]
    is_installed = any(map(_is_our_middleware, settings.MIDDLEWARE))
    if configured is None:
        hint = 'Set it, as in LIMITGATE = {"limit": 100, "window": "1m"}.'
        missing = checks.Error("The middleware needs LIMITGATE.", hint, id="limitgate.E002")
        return [missing] if is_installed else []
    needs_middleware = writes_a_limit() and not all(each.manual for each in configured.policies)
    if needs_middleware and not is_installed:
        hint = f'Add "{_MIDDLEWARE}" to MIDDLEWARE.'
        return [checks.Error("Nothing applies LIMITGATE's policies.", hint, id="limitgate.E003")]
    warnings = lint.warnings(configured)
    return [checks.Warning(str(each), obj="LIMITGATE", id="limitgate.W001") for each in warnings]


def _is_our_middleware(path: str) -> bool:
    try:
        found = import_string(path)
    except ImportError:  # Django reports this when it loads the middleware.
        return False
    return isinstance(found, type) and issubclass(found, RateLimitMiddleware)
