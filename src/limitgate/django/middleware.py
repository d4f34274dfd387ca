"""The Django middleware."""

from collections.abc import Callable
from typing import Any

from asgiref.sync import iscoroutinefunction, markcoroutinefunction

from limitgate._core.decision import decision_of
from limitgate._core.errors import HandledError
from limitgate._http.guard import Cause
from limitgate.django.conf import required_guard
from limitgate.django.exchange import Exchange, answer, show, view_of


class RateLimitMiddleware:
    """Applies `settings.LIMITGATE` to every request. Put it near the top of MIDDLEWARE."""

    sync_capable = async_capable = True

    def __init__(self, get_response: Callable[[Any], Any]) -> None:
        self.get_response = get_response
        self._guard = required_guard()
        self._is_async = iscoroutinefunction(get_response)
        if self._is_async:
            markcoroutinefunction(self)

    def __call__(self, request: Any) -> Any:
        if self._is_async:
            return self._call_async(request)
        with Exchange(request) as exchange:
            try:
                self._guard.admit(view_of(request), exchange.context)
                cause: Cause | None = exchange.context.refusal
            except HandledError as fault:
                cause = fault
            exchange.response = _instead(request, exchange, cause) or self.get_response(request)
        return exchange.response

    async def _call_async(self, request: Any) -> Any:
        async with Exchange(request) as exchange:
            try:
                if (deciding := self._guard.start(view_of(request), exchange.context)) is not None:
                    await deciding
                cause: Cause | None = exchange.context.refusal
            except HandledError as fault:
                cause = fault
            instead = _instead(request, exchange, cause)
            exchange.response = instead or await self.get_response(request)
        return exchange.response

    def process_exception(self, request: Any, raised: Exception) -> Any:
        return answer(raised, False, request) if isinstance(raised, HandledError) else None


def _instead(request: Any, exchange: Exchange, cause: Cause | None) -> Any:
    """The response of a request that is not to reach its view, or `None`."""
    if cause is not None:
        return answer(cause, True, request)
    if (verdict := exchange.context.verdict) is not None:
        show(request, decision_of(verdict))
    return None
