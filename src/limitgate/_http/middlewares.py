"""Making a middleware's guard from its arguments."""

from collections.abc import Collection
from typing import Any

from limitgate._config import shorthand
from limitgate._config.schema import Settings
from limitgate._core.errors import PolicyError
from limitgate._engine.engine import Clock
from limitgate._engine.factory import engine_for_middleware, read_settings
from limitgate._engine.limiter import Limiter
from limitgate._http.guard import Guard


def guard_from(
    adapter: str,
    limiter: object,
    options: dict[str, Any],
    *hooks: Any,
    as_settings: Collection[str] = (),
) -> Guard:
    """The guard of a middleware, in the policy form or the short form."""
    if limiter is None:
        settings, clock = read_short_form(options, as_settings)
        engine = engine_for_middleware(settings, clock, is_named="name" in options)
        return Guard(Limiter._around(engine), adapter, *hooks, is_short_form=True)  # type: ignore[misc]
    if not isinstance(limiter, Limiter):
        raise PolicyError(f"limiter: this is a {type(limiter).__name__}; pass a Limiter")
    if options:
        raise PolicyError(
            f"{', '.join(options)} cannot be given beside limiter=; "
            "put it in the limiter or in one of its policies"
        )
    return Guard(limiter, adapter, *hooks)


def read_short_form(
    options: dict[str, Any], as_settings: Collection[str] = ()
) -> tuple[Settings, Clock | None]:
    """From a `rate` or the fields of one policy, and settings.

    A name that is both a field and a setting is the field, unless it is among `as_settings`.
    """
    options = dict(options)
    rate = options.pop("rate", None)
    if isinstance(rate, Limiter):
        raise PolicyError("rate: this is a Limiter; pass it as limiter=")
    if not isinstance(rate, str | None):
        raise PolicyError(f'rate: this is a {type(rate).__name__}; write one such as "100/minute"')
    shared = {name: options.pop(name) for name in as_settings if name in options}
    fields, settings = shorthand.split_options(options)
    made = [shorthand.short_form(fields)] if rate is None else shorthand.from_rates(rate, fields)
    return read_settings(made, settings | shared)
