"""Answering an ASGI request in place of its app."""

import functools
import inspect
from typing import Any

from limitgate._core.decision import RateLimited
from limitgate._core.errors import HandledError, StoreUnavailable
from limitgate._http.answers import Worded as Worded
from limitgate._http.answers import choose_answer
from limitgate._http.context import CONTEXT
from limitgate._http.guard import Cause
from limitgate._http.headers import LOWER_BYTES
from limitgate._http.responses import lacking
from limitgate.asgi.messages import (
    POLICY_VIOLATION,
    STARTS,
    TRY_AGAIN_LATER,
    Message,
    Receive,
    Scope,
    Send,
    read_scope,
    send_reply,
)


async def answer(
    cause: Cause,
    is_own: bool,
    scope: Scope,
    receive: Receive,
    send: Send,
    worded: Worded | None = None,
) -> None:
    """With its first two arguments given, this is an app. See `Guard.reply` for `is_own`."""
    if worded is None and not is_own and scope["type"] == "http":
        worded = functools.partial(_from_starlette, cause, scope, receive)
    request = read_scope(scope)
    reply, custom = choose_answer(cause, is_own, scope, request, "asgi", LOWER_BYTES, worded)
    if hasattr(custom, "__await__"):
        custom = await custom
    if custom is None or scope["type"] == "websocket":
        return await send_reply(reply, scope, send)

    async def send_with_our_headers(message: Message) -> None:
        if message["type"] in STARTS:
            lines = list(message.get("headers", ()))
            message = {**message, "headers": lines + lacking(reply.headers, lines, LOWER_BYTES)}
        await send(message)

    await custom(scope, receive, send_with_our_headers)


async def _from_starlette(raised: Any, scope: Scope, receive: Receive) -> Any:
    _, by_status = scope.get("starlette.exception_handlers", (None, {}))
    if (handler := by_status.get(429)) is None:
        return None
    from starlette.concurrency import run_in_threadpool
    from starlette.exceptions import HTTPException
    from starlette.requests import Request

    error = HTTPException(429, str(raised))
    error.__cause__ = raised
    # An async handler only makes its coroutine in the thread.
    response = await run_in_threadpool(handler, Request(scope, receive), error)
    return await response if inspect.isawaitable(response) else response


def close_code(raised: BaseException | None, scope: Scope) -> int | None:
    """How to close a WebSocket for this exception, if it is ours and the handshake is over."""
    if scope["type"] != "websocket" or CONTEXT not in scope or scope[CONTEXT].is_open:
        return None
    return code_for(raised)


def code_for(raised: BaseException | None) -> int | None:
    if isinstance(raised, RateLimited | StoreUnavailable):
        return TRY_AGAIN_LATER
    return POLICY_VIOLATION if isinstance(raised, HandledError) else None


def handled_in(error: BaseException) -> Exception | None:
    """The error if it is ours, also from inside a task group."""
    if isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:
        return handled_in(error.exceptions[0])
    return error if isinstance(error, HandledError) else None
