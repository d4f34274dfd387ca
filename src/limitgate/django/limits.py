"""A route limit on a Django view, which the decorator and every throttle are built on."""

import json
import sys
from typing import Any, Unpack

from asgiref.sync import async_to_sync, sync_to_async
from django.apps import apps
from django.contrib.auth.signals import user_logged_in
from django.core.management import get_commands
from django.dispatch import receiver

from limitgate._core.view import RequestView
from limitgate._http.context import Context
from limitgate._http.guard import Guard
from limitgate._http.overrides import Values, awaited
from limitgate._http.routes import LimitKeywords, RateOrFunction, RouteLimit
from limitgate.django import site
from limitgate.django.apps import clear_before_each_test
from limitgate.django.conf import configured_guard
from limitgate.django.exchange import attributes_of, refund_logins, show, view_of


class ViewLimit(RouteLimit):
    _takes_default = False

    def __init__(self, rate: RateOrFunction = None, **options: Unpack[LimitKeywords]) -> None:
        clear_before_each_test()
        super().__init__(rate, **options)

    def _check(self, route: str, context: Context, request: Any, values: Values = None) -> None:
        """Charge a request, or raise a `HandledError`. `values` replace the limit's own."""
        values = values or self._terms.of(request, self._wait)
        context.guard = context.guard or configured_guard()
        show(request, self._charge(route, context, request, values))

    async def _acheck(
        self, route: str, context: Context, request: Any, values: Values = None
    ) -> None:
        if self._terms.have_functions:  # In a thread: they may use the database.
            values = await sync_to_async(self._terms.of)(request, self._wait)
        else:
            values = values or self._terms.fixed
        context.guard = context.guard or configured_guard()
        show(request, await self._acharge(route, context, request, values))

    def _declared_middleware(self) -> Guard | None:
        return configured_guard()

    def _find_routes(self) -> None:
        site.bind_site(configured_guard())

    def _is_in_a_command(self) -> bool:
        """An app's `ready` is not in one, though every command calls it."""
        name = "".join(sys.argv[1:2])
        is_command = apps.ready and name in get_commands() and not name.startswith("runserver")
        return is_command and not site.has_served.is_set()

    def _view_of(self, request: Any) -> RequestView:
        return view_of(request)

    def _wait(self, coroutine: Any) -> Any:
        return async_to_sync(awaited)(coroutine)

    def _submitted(self, request: Any) -> object:
        if "_request" in vars(request):
            return request.data
        is_form = "form" in (request.content_type or "form")
        return request.POST if is_form else json.loads(request.body)


@receiver(user_logged_in)
def _refund_a_good_login(request: Any = None, **_: Any) -> None:
    if request is not None and "META" in attributes_of(request):
        refund_logins(request)
