"""A route limit's `login`: the user name that an attempt is counted by."""

from collections.abc import Awaitable, Callable, Mapping
from types import CoroutineType
from typing import Any

from limitgate._config.quoting import shown
from limitgate._core.errors import PolicyError
from limitgate._http.overrides import taking_request
from limitgate._request.bodies import folded_name
from limitgate._request.sources import value_at


def login_key(
    login: object, submitted: Callable[[Any], object], options: Mapping[str, object]
) -> Callable[[Any], object]:
    """The limit's key function. `submitted` gives a request's form or JSON body."""
    if options["key"] is not None:
        raise PolicyError("key cannot be given beside login=, which sets it; remove it")
    for name in ("methods", "when", "unless", "replaces"):
        if options.get(name):
            raise PolicyError(
                f"{name} cannot be given beside login=; remove it. A login form's GET is not "
                "counted, and skip= spares other requests"
            )
    field = login if isinstance(login, str) else None
    if not field and not callable(login):
        raise PolicyError(f'login: {shown(login)} names no field; write one such as "username"')
    read = submitted if field else taking_request(login)
    return lambda request: name_in(read(request), field)


def name_in(submitted: object, field: str | None) -> object:
    """From a form or a JSON body, or with no `field` from the name itself. Either may be async."""
    if type(submitted) is CoroutineType:
        return _name_later(submitted, field)
    if field is not None:
        submitted = value_at(submitted, field)
    return folded_name(str(submitted).strip()) if isinstance(submitted, str | int | float) else None


async def _name_later(submitted: Awaitable[object], field: str | None) -> object:
    return name_in(await submitted, field)
