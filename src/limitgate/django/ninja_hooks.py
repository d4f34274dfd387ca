"""Hooks into Django Ninja, whose views return data and whose throttles see no response."""

import functools
import inspect
import sys
from typing import Any

from limitgate._core.decision import RateLimited
from limitgate._core.errors import HandledError
from limitgate._http.context import CONTEXT
from limitgate.django.exchange import Exchange, answer, raw_of
from limitgate.django.rest_hooks import wait_of

#: The attribute of a request that holds its operation.
OPERATION = "_limitgate_operation"
#: The attribute of an async request that lists the throttles which are yet to be awaited.
QUEUED = "_limitgate_queued"


def operations_of(view: Any) -> list[Any]:
    """Those behind a view in the URLconf, if it is Ninja's."""
    if not str(getattr(view, "__module__", "")).startswith("ninja."):
        return []
    paths = getattr(view, "__self__", None) or inspect.getclosurevars(view).nonlocals.get("self")
    return [each for each in getattr(paths, "operations", ()) if hasattr(each, "throttle_objects")]


def throttled(request: Any, raised: Exception) -> Any:
    """The response for what a throttle raised, worded by the API as its own throttles' are."""
    from ninja.errors import Throttled

    def worded() -> Any:
        assert isinstance(raised, RateLimited)
        error = Throttled(wait_of(raised))
        error.__cause__ = raised
        return getattr(request, OPERATION).api.on_exception(request, error)

    return answer(raised, False, request, worded)


def install() -> None:
    if hasattr(sys.modules.get("ninja"), "NinjaAPI"):
        _install()


@functools.cache
def _install() -> None:
    from ninja import NinjaAPI
    from ninja.operation import AsyncOperation, PathView

    paths: Any = PathView
    api_class: Any = NinjaAPI
    operations: Any = AsyncOperation
    run_checks = operations._run_checks
    view, async_view, on_exception = paths._sync_view, paths._async_view, api_class.on_exception

    @functools.wraps(view)
    def watched(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        setattr(request, OPERATION, self._find_operation(request))
        with Exchange(request) as exchange:
            try:
                exchange.response = view(self, request, *args, **kwargs)
            except HandledError as raised:
                exchange.response = throttled(request, raised)
        return exchange.response

    @functools.wraps(async_view)
    async def watched_async(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        setattr(request, OPERATION, self._find_operation(request))
        async with Exchange(request) as exchange:
            try:
                exchange.response = await async_view(self, request, *args, **kwargs)
            except HandledError as raised:
                exchange.response = throttled(request, raised)
        return exchange.response

    @functools.wraps(run_checks)
    async def run_checks_and_wait(operation: Any, request: Any) -> Any:
        """Ninja calls throttles on the event loop, where ours must not block on their store."""
        queued = vars(request).setdefault(QUEUED, [])
        if (error := await run_checks(operation, request)) is None:
            for throttle in queued:
                await throttle._aapply(request, raw_of(request)[CONTEXT])
        return error

    @functools.wraps(on_exception)
    def answer_or_handle(api: Any, request: Any, error: Exception) -> Any:
        """A catch-all handler knows of no refusal, and Ninja's own answers 500 under DEBUG."""
        from ninja.errors import Throttled

        is_ours = isinstance(error, HandledError) and CONTEXT in raw_of(request)
        if not is_ours or type(error) in api._exception_handlers:
            return on_exception(api, request, error)
        if Throttled in api._exception_handlers:
            return throttled(request, error)
        return answer(error, False, request)

    paths._sync_view, paths._async_view = watched, watched_async
    operations._run_checks, api_class.on_exception = run_checks_and_wait, answer_or_handle
