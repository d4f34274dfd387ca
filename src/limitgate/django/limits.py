"""A route limit on a Django view, which the decorator and every throttle are built on."""

import json
from typing import Any

from asgiref.sync import async_to_sync, sync_to_async
from django.contrib.auth.signals import user_logged_in
from django.dispatch import receiver

from limitgate._http.context import Context, Raw
from limitgate._http.overrides import awaited
from limitgate._http.routes import RouteLimit
from limitgate.django import site
from limitgate.django.conf import configured_guard
from limitgate.django.exchange import attributes_of, raw_of, refund_logins, show, view_of


class ViewLimit(RouteLimit):
    _takes_default = False

    def _check(self, route: str, context: Context, request: Any) -> None:
        """Charge a request, or raise one of `HANDLED_ERRORS`."""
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

    def _raw_of(self, request: Any) -> Raw:
        return raw_of(request)

    def _submitted(self, request: Any) -> object:
        if "_request" in vars(request):
            return request.data
        is_form = "form" in (request.content_type or "form")
        return request.POST if is_form else json.loads(request.body)


def _wait(pending: Any) -> Any:
    return async_to_sync(awaited)(pending)


@receiver(user_logged_in)
def _refund_a_good_login(request: Any = None, **_: Any) -> None:
    if request is not None and "META" in attributes_of(request):
        refund_logins(request)
