"""A route limit's own terms, such as its key and cost, which may be functions of its request."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Sequence
from json import JSONDecodeError
from types import CoroutineType, FunctionType, MethodType
from typing import Any

from limitgate._config.needs import BODY_REMEDY
from limitgate._config.schema import Policy
from limitgate._core.errors import PolicyError
from limitgate._core.logs import Notice
from limitgate._engine.limits import checked_cost

# Where apps leave what they know of a request: Flask's `g`, and Starlette's `request.state`.
_NAMESPACES = ("_AppCtxGlobals", "State")

#: A request's key, cost, tier, limit and anchor; `None` for a request that is skipped.
Values = Sequence[Any] | None


class Terms:
    def __init__(
        self,
        key: Any,
        cost: Any,
        tier: Any,
        limit: Any,
        anchor: Any,
        skip: Any,
        uncounted: tuple[str, ...],
    ) -> None:
        """`uncounted` are the methods that it skips."""
        #: Where it reads its key, if that is written as in a policy.
        self.key_parts = None
        if isinstance(key, str | list | tuple):
            self.key_parts, key = Policy("route", 1, 1, key=key).key_sources, None
        if cost == "tokens" or any(part.kind == "body" for part in self.key_parts or ()):
            raise PolicyError(f"a route limit reads no body; {BODY_REMEDY}")
        if isinstance(cost, int | float | str):
            checked_cost(cost)
        #: Whether a good login refunds it.
        self.is_for_logins = False
        #: The values, unless `have_functions`.
        self.fixed = [taking_request(term) for term in (key, cost, tier, limit, anchor)]
        self._skip = taking_request(skip)
        self._uncounted = uncounted
        self.has_key = key is not None
        self.have_functions = any(map(callable, (key, cost, tier, limit, anchor, skip)))
        self._log_absence = Notice(
            "A route limit's function %s failed with %s, so the request was counted as one without "
            "that value. If it needs a login, apply the limit after the login check.",
            every_s=60,
        )

    def of(self, request: object, wait: Callable[[Any], Any]) -> Values:
        """`wait` gives the result of an async function's coroutine."""
        if not self.have_functions:
            return self.fixed
        is_skipped = self._is_skipped(request)
        if wait(is_skipped) if type(is_skipped) is CoroutineType else is_skipped:
            return None
        return [wait(v) if type(v) is CoroutineType else v for v in self._values(request)]

    async def aof(self, request: object) -> Values:
        is_skipped = self._is_skipped(request)
        if await is_skipped if type(is_skipped) is CoroutineType else is_skipped:
            return None
        return [await v if type(v) is CoroutineType else v for v in self._values(request)]

    def _is_skipped(self, request: object) -> Any:
        if self._uncounted and getattr(request, "method", None) in self._uncounted:
            return True
        return callable(self._skip) and self._unless_absent(self._skip, request)

    def _values(self, request: object) -> list[Any]:
        key, cost, tier, limit, anchor = self.fixed
        cost = cost(request) if callable(cost) else cost
        key, tier = self._unless_absent(key, request), self._unless_absent(tier, request)
        limit, anchor = self._unless_absent(limit, request), self._unless_absent(anchor, request)
        return [key, cost, tier, limit, anchor]

    def _unless_absent(self, term: Any, request: object) -> Any:
        try:
            value = term(request) if callable(term) else term
        except Exception as error:
            return self._absent(term, error)
        return self._unless_absent_later(term, value) if type(value) is CoroutineType else value

    async def _unless_absent_later(self, term: Any, value: Awaitable[Any]) -> Any:
        try:
            return await value
        except Exception as error:
            return self._absent(term, error)

    def _absent(self, term: Any, error: Exception) -> Any:
        if not _shows_absence(error):
            raise error
        code = getattr(inspect.unwrap(term), "__code__", None)
        place = f"at {code.co_filename}:{code.co_firstlineno}" if code else type(term).__name__
        self._log_absence(place, type(error).__name__)


def only_key(key: object) -> Values:
    return key, None, None, None, None


def _shows_absence(error: Exception) -> bool:
    """Whether a function failed on an anonymous user or on absent input, and not on a typo."""
    if isinstance(error, AttributeError) and error.name is not None:
        owner = error.obj
        is_anonymous = owner is None or getattr(owner, "is_authenticated", True) is False
        return is_anonymous or owner.__class__.__name__ in _NAMESPACES
    if isinstance(error, TypeError):
        return "'NoneType'" in str(error)
    return isinstance(error, LookupError | JSONDecodeError | UnicodeDecodeError)


async def awaited(pending: Awaitable[Any]) -> Any:
    """For adapters that run an async function, and not a coroutine."""
    return await pending


def is_function(term: object) -> bool:
    """FastAPI's `Depends` stands for one."""
    return callable(term) or hasattr(term, "dependency")


def taking_request(term: Any) -> Any:
    """Lets a function take no argument, as one that reads Flask's globals does."""
    if isinstance(term, FunctionType | MethodType) and not inspect.signature(term).parameters:
        return functools.wraps(term)(lambda request: term())
    return term
