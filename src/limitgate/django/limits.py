"""What Django's decorator and the throttles of REST framework and Ninja share."""

import functools
import json
from typing import Any

from asgiref.sync import async_to_sync, sync_to_async
from django.conf import settings
from django.contrib.auth.signals import user_logged_in
from django.dispatch import receiver
from django.urls import get_urlconf

from limitgate._config.durations import Rate
from limitgate._core.errors import PolicyError
from limitgate._http.context import CONTEXT, Context, Raw
from limitgate._http.guard import Guard, default_guard
from limitgate._http.overrides import awaited
from limitgate._http.routes import RouteLimit
from limitgate.django import site
from limitgate.django.conf import configured_guard
from limitgate.django.exchange import attributes_of, raw_of, refund_logins, show, view_of


class ViewLimit(RouteLimit):
    _takes_default = False

    def _check(self, route: str, context: Context, request: Any) -> None:
        """Charge a request, or raise one of `ANSWERABLE`."""
        self._charge(route, context, request, self._terms.of(request, _wait))

    async def _acheck(self, route: str, context: Context, request: Any) -> None:
        terms: Any = self._terms.fixed
        if self._terms.have_functions:  # In a thread: they may use the database.
            terms = await sync_to_async(self._terms.of)(request, _wait)
        await self._acharge(route, context, request, terms)

    def _charge(self, route: str, context: Context, request: Any, terms: Any) -> None:
        context.guard = context.guard or configured_guard()
        show(request, self._guard_on(route, context).check(view_of(request), context, terms))

    async def _acharge(self, route: str, context: Context, request: Any, terms: Any) -> None:
        context.guard = context.guard or configured_guard()
        guard = self._guard_on(route, context)
        if (deciding := guard.start_check(view_of(request), context, terms)) is not None:
            await deciding
        show(request, guard.conclude(context))

    def _find_routes(self) -> None:
        site.bind_site(configured_guard())

    def _is_unlisted(self) -> bool:
        """Django imports another URLconf only when a request asks for it."""
        return get_urlconf() not in (None, getattr(settings, "ROOT_URLCONF", None))

    def _raw_of(self, request: Any) -> Raw:
        return raw_of(request)

    def _submitted(self, request: Any) -> object:
        if "_request" in vars(request):
            return request.data
        return (
            request.POST if "form" in (request.content_type or "form") else json.loads(request.body)
        )


class StockThrottle:
    """A framework's own kind of throttle. Tells a subclass that its bookkeeping has no effect."""

    scope: Any
    num_requests: Any
    duration: Any

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        module = getattr(cls, "throttle_success").__module__  # noqa: B009
        if module not in ("rest_framework.throttling", "ninja.throttling"):
            raise PolicyError(
                f"{cls.__name__}.throttle_success would never be called, as the store counts a "
                "request as it admits it. To count only some requests, use Throttle with count=, "
                "skip= or login="
            )

    def _limit(self, outer: Guard | None) -> ViewLimit:
        scope = self.scope or type(self).__qualname__
        return _limit_of_scope(scope, self.num_requests, self.duration, outer)

    @functools.cached_property
    def history(self) -> list[float]:
        raise AttributeError(
            f"{type(self).__name__}.history: limitgate keeps no list of requests; "
            "read request.rate_limit.remaining and .reset_at"
        )


def _wait(pending: Any) -> Any:
    return async_to_sync(awaited)(pending)


@functools.lru_cache(1024)
def _limit_of_scope(scope: str, count: Any, window_s: Any, outer: Guard | None) -> ViewLimit:
    """The limit behind a framework's own kind of throttle, one for each `settings.LIMITGATE`."""
    rate = Rate(count, window_s)
    return ViewLimit(str(rate), name=f"{rate} {scope}")


def address_of(request: Any, named: str | None) -> str:
    """What a client is counted by. `named` is its address by the framework's own `NUM_PROXIES`."""
    outer = getattr(raw_of(request).get(CONTEXT), "guard", None)
    clients = (outer or configured_guard() or default_guard()).plan().clients
    client = clients.identify(view_of(request)) if named is None else clients.parse(named)
    return client.key.decode() or named or ""


@receiver(user_logged_in)
def _refund_a_good_login(request: Any = None, **_: Any) -> None:
    if request is not None and "META" in attributes_of(request):
        refund_logins(request)
