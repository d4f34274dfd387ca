"""Throttles for Django REST framework, which run after its authentication.

The classes named after REST framework's own read the same settings, and are subclassed alike.
"""

from collections.abc import Iterable, Iterator
from typing import Any, Unpack

from rest_framework import throttling
from rest_framework.settings import api_settings

from limitgate._config.quoting import shown
from limitgate._core.decision import RateLimited
from limitgate._core.errors import PolicyError
from limitgate._http.context import Context
from limitgate._http.overrides import only_key
from limitgate._http.routes import LimitKeywords, RateOrFunction, RouteLimit
from limitgate._http.versions import require
from limitgate.django import rest_hooks
from limitgate.django.exchange import show
from limitgate.django.limits import ViewLimit
from limitgate.django.site import route_of
from limitgate.django.throttles import StockThrottle, address_of

__all__ = [
    "AnonRateThrottle",
    "ScopedRateThrottle",
    "SimpleRateThrottle",
    "Throttle",
    "UserRateThrottle",
]

require("djangorestframework")


class _BaseThrottle(throttling.BaseThrottle):  # type: ignore[misc]
    """Turns the refusal that `_charge` raises into the answer that REST framework expects."""

    _wait_s: float | None = None

    def allow_request(self, request: Any, view: Any) -> bool:
        context = rest_hooks.context_for(request)
        context.defers_refusal = True  # A subclass may yet admit the request.
        try:
            self._charge(request, view, context)
        except RateLimited as raised:
            self._wait_s = rest_hooks.note_refusal(request, raised)
            show(request, raised.decision)
            self.throttle_failure()
            return False
        finally:
            context.defers_refusal = False
        return True

    def throttle_failure(self) -> bool:
        """A subclass may log here, or raise its own exception. The request stays refused."""
        return False

    def wait(self) -> float | None:
        return self._wait_s

    def _charge(self, request: Any, view: Any, context: Context) -> None:
        raise NotImplementedError


class Throttle(ViewLimit):
    """A route limit for `throttle_classes`, with the arguments of `rate_limit`.

    `actions` keeps it to some of a viewset's actions, or of another view's methods.
    """

    def __init__(
        self,
        rate: RateOrFunction = None,
        *,
        actions: str | Iterable[str] = (),
        **options: Unpack[LimitKeywords],
    ) -> None:
        super().__init__(rate, **options)
        self._actions = sorted([actions] if isinstance(actions, str) else actions)

    def __call__(self) -> _BaseThrottle:
        """REST framework makes a throttle for each request by calling its class."""
        return _OneRequest(self)

    def _covers(self, request: Any, view: Any) -> bool:
        if not self._actions:
            return True
        if self in vars(type(view)).get("throttle_classes", ()):
            for action in self._actions:
                if not hasattr(view, action):
                    raise PolicyError(
                        f"actions: {type(view).__name__} has no {shown(action)}; "
                        'name one of its methods, such as "create" or "post"'
                    )
        method = "get" if request.method == "HEAD" else request.method.lower()
        return getattr(view, "action", None) in self._actions or method in self._actions

    def _name(self, route: str) -> str:
        return f"{route} {','.join(self._actions)}" if self._actions else route

    def _limits_at(self, route: str, view: Any) -> Iterator[tuple[str, RouteLimit]]:
        """The limits to bind to a route when the site loads, and their names there."""
        yield self._name(route), self


class _OneRequest(_BaseThrottle):
    """A `Throttle` is shared by all requests, and so cannot hold the wait of one."""

    def __init__(self, limit: Throttle) -> None:
        self._limit = limit

    def _charge(self, request: Any, view: Any, context: Context) -> None:
        if self._limit._covers(request, view):
            # An `@action` gives its own throttles to the instance.
            route = route_of(request, type(view), "throttle_classes" not in vars(view))
            self._limit._check(self._limit._name(route), context, request)


class SimpleRateThrottle(StockThrottle, _BaseThrottle, throttling.SimpleRateThrottle):  # type: ignore[misc]
    """Counts what `get_cache_key` gives, under one limit for all the views of a scope."""

    def get_ident(self, request: Any) -> str:
        """Without `NUM_PROXIES`, only `trusted_proxies` may name the client."""
        named = None if api_settings.NUM_PROXIES is None else super().get_ident(request)
        return address_of(request, named)

    def _charge(self, request: Any, view: Any, context: Context) -> None:
        if self.rate is not None and (key := self.get_cache_key(request, view)) is not None:
            self._limit()._check("", context, request, only_key(key))

    @classmethod
    def _limits_at(cls, route: str, view: Any) -> Iterator[tuple[str, RouteLimit]]:
        throttle = cls()
        if attribute := getattr(cls, "scope_attr", None):
            throttle.scope = view.initkwargs.get(attribute) or getattr(view.cls, attribute, None)
            throttle.rate = cls.THROTTLE_RATES.get(throttle.scope)
            throttle.num_requests, throttle.duration = throttle.parse_rate(throttle.rate)
        if getattr(throttle, "rate", None) is not None:
            yield "", throttle._limit()


class AnonRateThrottle(throttling.AnonRateThrottle, SimpleRateThrottle):  # type: ignore[misc]
    """Anonymous requests by address, at the rate of the scope "anon"."""


class UserRateThrottle(throttling.UserRateThrottle, SimpleRateThrottle):  # type: ignore[misc]
    """Each user, and anonymous requests by address, at the rate of the scope "user"."""


class ScopedRateThrottle(throttling.ScopedRateThrottle, SimpleRateThrottle):  # type: ignore[misc]
    """Each user or address, at the rate of the view's `throttle_scope`."""
