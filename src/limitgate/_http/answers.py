"""Choosing the response to a request that is not to be served. Each adapter only sends it."""

from collections.abc import Awaitable, Callable
from typing import Any

from limitgate._core.callbacks import request_of
from limitgate._core.charges import Verdict
from limitgate._core.decision import RateLimited
from limitgate._core.results import decision_of
from limitgate._core.view import RequestView
from limitgate._http.context import CONTEXT, Context, Raw
from limitgate._http.guard import Cause, Guard, default_guard
from limitgate._http.headers import Style
from limitgate._http.refusal_log import log_refusal
from limitgate._http.responses import Reply

#: Gives the response of the app's own handler for 429, or `None`.
Worded = Callable[[], Any]


def choose_answer(
    cause: Cause,
    is_own: bool,
    raw: Raw,
    request: RequestView,
    adapter: str,
    style: Style,
    worded: Worded | None,
) -> tuple[Reply, Any]:
    """Our reply, and the app's own response to send in its place, if it has one.

    That takes over the headers that it lacks. If the app's functions are async, it is to be
    awaited, and may then be `None`. See `Guard.reply` for `is_own`.
    """
    refusal = cause.verdict if isinstance(cause, RateLimited) else cause
    guard = _guard_to_answer(raw, refusal)
    reply = guard.reply(request, refusal, style, is_own)
    if not isinstance(refusal, Verdict) or reply.status < 400:
        return reply, None
    if isinstance(cause, RateLimited) and cause.response is not None:
        return reply, cause.response
    if refusal is cause or not guard.leaves_to_app(refusal):
        worded = None
    custom = None
    if guard.on_limited is not None and guard.adapter == adapter:
        request.client = guard.plan().clients.identify(request)
        custom = guard.on_limited(request_of(request), decision_of(refusal))
    if worded is None:
        return reply, custom
    if hasattr(custom, "__await__"):
        return reply, _first_of(custom, worded)
    return reply, worded() if custom is None else custom


async def _first_of(custom: Any, worded: Callable[[], Awaitable[Any]]) -> Any:
    response = await custom
    return await worded() if response is None else response


def _guard_to_answer(raw: Raw, cause: Cause) -> Guard:
    """The guard whose settings word the answer. Notes in the context if that is a refusal."""
    context: Context | None = dict.get(raw, CONTEXT)
    if context is None:
        return default_guard()
    if isinstance(cause, Verdict) and cause is not context.verdict:
        log_refusal(cause)  # It comes from `reserve`, and no guard has seen it.
    context.is_refused = isinstance(cause, Verdict)
    context.app_answers = False
    return context.first_guard() or default_guard()
