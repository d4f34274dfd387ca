"""Throttles for Django Ninja, which run after its authentication.

The classes named after Ninja's own read the same settings, and are subclassed alike.
"""

from collections.abc import Iterator
from typing import Any, Self

from limitgate._core.decision import RateLimited
from limitgate._http.context import CONTEXT, Context
from limitgate._http.overrides import only_key
from limitgate._http.routes import RouteLimit
from limitgate._http.versions import require
from limitgate.django import ninja_hooks
from limitgate.django.exchange import raw_of
from limitgate.django.limits import ViewLimit
from limitgate.django.site import route_of
from limitgate.django.throttles import StockThrottle, address_of

require("django-ninja")  # Before the imports, as an older version has no throttles to import.

from ninja import throttling  # noqa: E402
from ninja.conf import settings  # noqa: E402

__all__ = [
    "AnonRateThrottle",
    "AuthRateThrottle",
    "SimpleRateThrottle",
    "Throttle",
    "UserRateThrottle",
]


class _BaseThrottle(throttling.BaseThrottle):
    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        ninja_hooks.install()
        return super().__new__(cls)

    def allow_request(self, request: Any) -> bool:
        """A refusal is raised, as all requests share a throttle and so would share its `wait`."""
        if (queued := vars(request).get(ninja_hooks.QUEUED)) is not None:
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

    def _limits_at(self, route: str) -> Iterator[tuple[str, RouteLimit]]:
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
            try:
                self._limit()._check("", context, request, only_key(key))
            except RateLimited:
                self.throttle_failure()
                raise

    async def _aapply(self, request: Any, context: Context) -> None:
        if self.rate is not None and (key := self.get_cache_key(request)) is not None:
            try:
                await self._limit()._acheck("", context, request, only_key(key))
            except RateLimited:
                self.throttle_failure()
                raise

    def _limits_at(self, route: str) -> Iterator[tuple[str, RouteLimit]]:
        if self.rate is not None:
            yield "", self._limit()


class AnonRateThrottle(throttling.AnonRateThrottle, SimpleRateThrottle):
    """Requests without `request.auth`, by address."""


class AuthRateThrottle(throttling.AuthRateThrottle, SimpleRateThrottle):
    """By the text of `request.auth`, or else by address."""


class UserRateThrottle(throttling.UserRateThrottle, SimpleRateThrottle):
    """By Django's `request.user`, or else by address."""
