"""Answering a WSGI request in place of its app."""

from collections.abc import Callable, Iterable
from http import HTTPStatus
from typing import Any

from limitgate._http.guard import Cause, guard_to_answer
from limitgate._http.headers import TEXT, Lines
from limitgate._http.responses import lacking
from limitgate.wsgi.environ import App, Environ, StartResponse, read_environ

_STATUS_LINES = {status.value: f"{status.value} {status.phrase}" for status in HTTPStatus}


def answer(
    cause: Cause,
    is_own: bool,
    environ: Environ,
    start_response: StartResponse,
    worded: Callable[[], App | None] | None = None,
) -> Iterable[bytes]:
    """With its first two arguments given, this is an app. See `Guard.reply` for `is_own`.

    `worded` gives the response of the app's own handler for 429.
    """
    guard, request = guard_to_answer(environ, cause), read_environ(environ)
    reply = guard.reply(request, cause, TEXT, is_own)
    custom: App | None = guard.custom_response(request, cause, reply, "wsgi")
    if custom is None and worded is not None and guard.leaves_to_app(cause, reply):
        custom = worded()
    if custom is None:
        start_response(_STATUS_LINES[reply.status], reply.headers)
        return [reply.body]

    def start_with_our_headers(status: str, lines: Lines, *exc_info: Any) -> Any:
        return start_response(status, lines + lacking(reply.headers, lines, TEXT), *exc_info)

    return custom(environ, start_with_our_headers)
