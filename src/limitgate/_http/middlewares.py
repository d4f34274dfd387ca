"""Making a middleware's guard from its arguments."""

from typing import Any

from limitgate._config import shorthand
from limitgate._core.errors import PolicyError
from limitgate._engine.limiter import Limiter
from limitgate._engine.making import engine_in_code
from limitgate._http import second_worker
from limitgate._http.guard import Guard
from limitgate._http.stacks import place_of_middleware


def guard_around(app: object, door: str, limiter: object, options: Any, *hooks: Any) -> Guard:
    """The guard of a middleware, in the policy form or the short form."""
    second_worker.note_middleware()
    if limiter is None:
        place = place_of_middleware(door, app)
        if (rate := options.pop("rate", None)) is not None:
            engine = engine_in_code(checked_rate(rate), options, place)
        else:
            fields, settings = shorthand.split_options(options)
            policy = shorthand.short_form(fields)
            engine = engine_in_code([policy], settings, place, is_named="name" in fields)
        return Guard(Limiter._around(engine), door, *hooks, is_short_form=True)  # type: ignore[misc]
    if not isinstance(limiter, Limiter):
        raise PolicyError(f"limiter: this is a {type(limiter).__name__}; pass a Limiter")
    if options:
        raise PolicyError(
            f"{', '.join(options)} cannot be given beside limiter=; "
            "put it in the limiter or in one of its policies"
        )
    return Guard(limiter, door, *hooks)


def checked_rate(rate: object) -> str:
    if isinstance(rate, Limiter):
        raise PolicyError("rate: this is a Limiter; pass it as limiter=")
    if not isinstance(rate, str):
        raise PolicyError(f'rate: this is a {type(rate).__name__}; write one such as "100/minute"')
    return rate
