"""`settings.LIMITGATE`."""

import functools
import os
from collections.abc import Mapping
from typing import Any

from django.conf import settings
from django.core.signals import setting_changed
from django.dispatch import receiver

from limitgate._config import files
from limitgate._config.schema import Policy, Settings
from limitgate._core.errors import PolicyError
from limitgate._engine.limiter import Limiter
from limitgate._http.guard import Guard
from limitgate._http.middlewares import guard_from, read_short_form
from limitgate.django.apps import clear_before_each_test

_FORMS = (
    'write {"rate": "100/minute"}, {"policies": [...]}, {"file": "policies.json"}, '
    'or {"limiter": a Limiter}'
)
_HOOKS = ("skip", "tier", "on_limited")
#: The names that write a limit. The rest are settings, which route limits and throttles follow too.
_LIMITING = {"rate", "policies", "file", "limiter", *Policy.fields} - {"mode", "refusal", "tier"}


def _options() -> dict[str, Any] | None:
    written = getattr(settings, "LIMITGATE", None)
    if isinstance(written, str | os.PathLike):
        return {"file": written}
    if isinstance(written, Limiter):
        return {"limiter": written}
    if written is not None and not isinstance(written, Mapping):
        raise PolicyError(f"this is a {type(written).__name__}; {_FORMS}")
    return None if written is None else {str(k).lower(): value for k, value in written.items()}


@functools.cache
def configured_guard() -> Guard | None:
    """One for the process, however often Django builds its middleware. `None` if not set."""
    clear_before_each_test()
    if (options := _options()) is None:
        return None
    hooks = [options.pop(name, None) for name in _HOOKS]
    limiter = options.pop("limiter", None)
    if "file" in options:
        limiter, options = Limiter.from_file(options.pop("file"), **options), {}
    elif "policies" in options:
        limiter, options = Limiter(options.pop("policies"), **options), {}
    return guard_from("django", limiter, options, *hooks, as_settings=_as_settings())


def required_guard() -> Guard:
    if (guard := configured_guard()) is None:
        raise PolicyError(f"the middleware needs settings.LIMITGATE; {_FORMS}")
    return guard


def writes_a_limit() -> bool:
    return not _LIMITING.isdisjoint(_options() or ())


def _as_settings() -> tuple[str, ...]:
    """Beside a limit, `mode` tries out that one limit, as it does in any middleware."""
    return ("refusal",) if writes_a_limit() else ("refusal", "mode")


def checked_settings() -> Settings | None:
    """What is configured, without opening a store or publishing a file."""
    if (options := _options()) is None:
        return None
    for name in (*_HOOKS, "clock"):
        options.pop(name, None)
    if isinstance(limiter := options.get("limiter"), Limiter):
        return limiter._engine.plan().settings
    if "file" in options:
        return files.load(os.fspath(options.pop("file")), options)
    if "policies" in options:
        return Settings.read(options)
    return read_short_form(options, _as_settings())[0]


@receiver(setting_changed)
def _forget(setting: str, **_: Any) -> None:
    if setting == "LIMITGATE":
        configured_guard.cache_clear()
