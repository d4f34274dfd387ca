"""Throttles for Django Ninja, which run after its authentication.

The classes named after Ninja's own read the same settings, and are subclassed alike.
"""

import functools
from collections.abc import Iterator
from typing import Any

from limitgate._core.decision import RateLimited
from limitgate._http.context import CONTEXT, Context
from limitgate._http.guard import Guard
from limitgate._http.routes import RouteLimit
from limitgate._http.versions import require
from limitgate.django import ninja_hooks
from limitgate.django.conf import configured_guard
from limitgate.django.exchange import raw_of
from limitgate.django.limits import ViewLimit
from limitgate.django.site import route_of
from limitgate.django.throttles import StockThrottle, address_of

require("django-ninja")  # Before the imports, as an older version has no throttles to import.

from ninja import throttling  # noqa: E402
from ninja.conf import settings  # noqa: E402
from ninja.operation import AsyncOperation  # noqa: E402

__all__ = [
    "AnonRateThrottle",
    "AuthRateThrottle",
    "SimpleRateThrottle",
    "Throttle",
    "UserRateThrottle",
]

#: The attribute of an async request that lists the throttles which are yet to be awaited.
_QUEUED = "_limitgate_queued"


class _BaseThrottle(throttling.BaseThrottle):
    def allow_request(self, request: Any) -> bool:
        """A refusal is raised, as all requests share a throttle and so would share its `wait`."""
        if (queued := vars(request).get(_QUEUED)) is not None:
            queued.append(self)
        else:
            self._apply(request, raw_of(request)[CONTEXT])
        return True

    def _apply(self, request: Any, context: Context) -> None:
        raise NotImplementedError

    async def _aapply(self, request: Any, context: Context) -> None:
        raise NotImplementedError


class Throttle(ViewLimit, _BaseThrottle):
    """A route limit for `throttle=`, with the arguments of `rate_limit`."""

    def _apply(self, request: Any, context: Context) -> None:
        self._check(_route_of(request), context, request)

    async def _aapply(self, request: Any, context: Context) -> None:
        await self._acheck(_route_of(request), context, request)

    def _limits_at(self, route: str, *_: object) -> Iterator[tuple[str, RouteLimit]]:
        """The limits to bind to a route when the site loads, and their names there."""
        yield route, self


def _route_of(request: Any) -> str:
    view = getattr(request, ninja_hooks.OPERATION).view_func
    return f"{route_of(request, view)} {view.__name__}"


class SimpleRateThrottle(StockThrottle, _BaseThrottle, throttling.SimpleRateThrottle):
    """Counts what `get_cache_key` gives, under one limit for all the operations of a scope."""

    def get_ident(self, request: Any) -> str:
        """Without `NINJA_NUM_PROXIES`, only `trusted_proxies` may name the client."""
        named = None if settings.NUM_PROXIES is None else super().get_ident(request)
        return address_of(request, named)

    def _apply(self, request: Any, context: Context) -> None:
        if self.rate is not None and (key := self.get_cache_key(request)) is not None:
            limit = self._limit(context.guard or configured_guard())
            try:
                limit._charge("", context, request, (key, None, None, None))
            except RateLimited:
                self.throttle_failure()
                raise

    async def _aapply(self, request: Any, context: Context) -> None:
        if self.rate is not None and (key := self.get_cache_key(request)) is not None:
            limit = self._limit(context.guard or configured_guard())
            try:
                await limit._acharge("", context, request, (key, None, None, None))
            except RateLimited:
                self.throttle_failure()
                raise

    def _limits_at(
        self, route: str, view: Any, outer: Guard | None
    ) -> Iterator[tuple[str, RouteLimit]]:
        if self.rate is not None:
            yield "", self._limit(outer)


class AnonRateThrottle(throttling.AnonRateThrottle, SimpleRateThrottle):
    """Requests without `request.auth`, by address."""


class AuthRateThrottle(throttling.AuthRateThrottle, SimpleRateThrottle):
    """By the text of `request.auth`, or else by address."""


class UserRateThrottle(throttling.UserRateThrottle, SimpleRateThrottle):
    """By Django's `request.user`, or else by address."""


def _awaiting_throttles(run_checks: Any) -> Any:
    """Ninja calls throttles on the event loop, where ours must not block on their store."""

    @functools.wraps(run_checks)
    async def run_checks_and_wait(operation: Any, request: Any) -> Any:
        queued: list[_BaseThrottle] = vars(request).setdefault(_QUEUED, [])
        if (error := await run_checks(operation, request)) is None:
            for throttle in queued:
                await throttle._aapply(request, raw_of(request)[CONTEXT])
        return error

    return run_checks_and_wait


ninja_hooks.install()
AsyncOperation._run_checks = _awaiting_throttles(AsyncOperation._run_checks)  # type: ignore[method-assign]
