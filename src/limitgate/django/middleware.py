"""The Django middleware."""

from collections.abc import Callable
from typing import Any

from asgiref.sync import iscoroutinefunction, markcoroutinefunction

from limitgate._core.errors import HandledError
from limitgate._core.results import decision_of
from limitgate._engine.steps import run_async, run_blocking
from limitgate.django.conf import required_guard
from limitgate.django.exchange import Exchange, answer, show, view_of


class RateLimitMiddleware:
    """Applies `settings.LIMITGATE` to every request. Put it near the top of MIDDLEWARE."""

    sync_capable = async_capable = True

    def __init__(self, get_response: Callable[[Any], Any]) -> None:
        self.get_response = get_response
        self._guard = required_guard()
        self._guard.engine.forbid_bodies(frozenset([""]))
        self._is_async = iscoroutinefunction(get_response)
        if self._is_async:
            markcoroutinefunction(self)

    def __call__(self, request: Any) -> Any:
        if self._is_async:
            return self._call_async(request)
        with Exchange(request) as exchange:
            try:
                if steps := self._guard.steps(view_of(request), exchange.context, None, None):
                    run_blocking(steps)
            except HandledError as fault:
                exchange.response = answer(fault, True, request)
            else:
                exchange.response = _refusal(request, exchange) or self.get_response(request)
        return exchange.response

    async def _call_async(self, request: Any) -> Any:
        async with Exchange(request) as exchange:
            try:
                if steps := self._guard.steps(view_of(request), exchange.context, None, None):
                    await run_async(steps)
            except HandledError as fault:
                exchange.response = answer(fault, True, request)
            else:
                exchange.response = _refusal(request, exchange) or await self.get_response(request)
        return exchange.response

    def process_exception(self, request: Any, raised: Exception) -> Any:
        return answer(raised, False, request) if isinstance(raised, HandledError) else None


def _refusal(request: Any, exchange: Exchange) -> Any:
    """The response of a request that is not to reach its view, or `None`."""
    if exchange.context.refusal is not None:
        return answer(exchange.context.refusal, True, request)
    if (verdict := exchange.context.verdict) is not None:
        show(request, decision_of(verdict))
    return None
