"""Hooks into REST framework's views, for its throttles and for `rate_limit`.

A throttle is imported while `APIView` is still being defined, and is first used inside `dispatch`.
So these wrap only the methods that `dispatch` looks up later.
"""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

from limitgate._core.decision import RateLimited
from limitgate._core.errors import HandledError
from limitgate._http.context import CONTEXT, Context
from limitgate.django.exchange import Exchange, answer, attributes_of, raw_of, refund_logins

# These are attributes of Django's request.
_EXCHANGE, _WAITING, _REFUSALS = "_limitgate_exchange", "_limitgate_waiting", "_limitgate_refusals"
_TOKEN_VIEWS = (
    ("rest_framework.authtoken.views", "ObtainAuthToken"),
    ("rest_framework_simplejwt.views", "TokenViewBase"),
)


def context_for(request: Any) -> Context:
    """That of a request inside a view. If it is new, the view's final response completes it."""
    install()
    exchange = Exchange(request._request)
    vars(request._request).setdefault(_EXCHANGE, exchange)
    return exchange.context


def defer(request: Any, check: Callable[[Any], None]) -> None:
    """Have a request checked once its view has authenticated it, or has failed to."""
    install()
    vars(request).setdefault(_WAITING, []).append(check)


def run_deferred(request: Any) -> None:
    for check in attributes_of(request).pop(_WAITING, ()):
        check(request)


def note_refusal(request: Any, raised: RateLimited) -> float | None:
    """If the view goes on to throttle the request, this refusal takes effect. Gives the wait."""
    vars(request._request).setdefault(_REFUSALS, []).append(raised)
    return wait_of(raised)


def wait_of(raised: RateLimited) -> int | None:
    return None if math.isinf(wait := raised.decision.retry_after) else math.ceil(wait)


def install() -> None:
    view_class = getattr(sys.modules.get("rest_framework.views"), "APIView", None)
    if view_class is not None:
        _install(view_class)


@functools.cache
def _install(view_class: Any) -> None:
    initial, handle = view_class.initial, view_class.handle_exception
    finalize = view_class.finalize_response

    @functools.wraps(initial)
    def initial_then_limits(view: Any, request: Any, *args: Any, **kwargs: Any) -> None:
        try:
            initial(view, request, *args, **kwargs)
            attributes_of(request).pop(_REFUSALS, None)  # They have been overruled.
        finally:
            run_deferred(request)

    @functools.wraps(handle)
    def handle_or_answer(view: Any, error: Exception) -> Any:
        try:
            return _response_to(error, view, handle)
        except Exception:
            if (exchange := vars(view.request._request).pop(_EXCHANGE, None)) is None:
                raise
            with exchange:
                raise

    @functools.wraps(finalize)
    def finalize_and_complete(
        view: Any, request: Any, response: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if _gives_token(view, response):
            refund_logins(request)
        if (exchange := attributes_of(request).pop(_EXCHANGE, None)) is None:
            return finalize(view, request, response, *args, **kwargs)
        with exchange:
            exchange.response = finalize(view, request, response, *args, **kwargs)
        return exchange.response

    view_class.initial, view_class.handle_exception = initial_then_limits, handle_or_answer
    view_class.finalize_response = finalize_and_complete


def _response_to(error: Exception, view: Any, handle: Any) -> Any:
    from rest_framework import views

    request = view.request._request
    if refusals := vars(request).pop(_REFUSALS, None):
        # REST framework reports the longest wait of those that no subclass has overruled.
        wait = getattr(error, "wait", None)
        refusal = next((each for each in refusals if wait_of(each) == wait), refusals[-1])
        raw_of(request)[CONTEXT].refuse(refusal.verdict)
        error.__cause__ = refusal
        return answer(refusal, False, request, lambda: handle(view, error))
    if not isinstance(error, HandledError) or CONTEXT not in raw_of(request):
        return handle(view, error)
    views.set_rollback()
    if view.get_exception_handler() is views.exception_handler:
        return answer(error, False, request)
    return answer(error, False, request, lambda: handle(view, _throttled()(error)))


@functools.cache
def _throttled() -> Any:
    """The class of a refusal for an app's own exception handler, which may look for either."""
    from rest_framework.exceptions import Throttled

    class Refused(Throttled, RateLimited):  # type: ignore[misc]
        def __init__(self, raised: RateLimited) -> None:
            Throttled.__init__(self, wait_of(raised))
            self.decision, self.verdict, self.__cause__ = raised.decision, raised.verdict, raised

    return Refused


def _gives_token(view: Any, response: Any) -> bool:
    """These login views send no `user_logged_in`."""
    kinds = tuple(getattr(sys.modules.get(module), name, ()) for module, name in _TOKEN_VIEWS)
    if not isinstance(view, kinds) or not isinstance(data := getattr(response, "data", None), dict):
        return False
    return ("token" in data or "access" in data) and not response.exception
