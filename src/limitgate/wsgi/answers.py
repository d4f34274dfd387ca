"""Answering a WSGI request in place of its app."""

from collections.abc import Iterable
from http import HTTPStatus
from typing import Any

from limitgate._http.answers import Worded, choose_answer
from limitgate._http.guard import Cause
from limitgate._http.headers import TEXT, Lines
from limitgate._http.responses import lacking
from limitgate.wsgi.environ import Environ, StartResponse, read_environ

_STATUS_LINES = {status.value: f"{status.value} {status.phrase}" for status in HTTPStatus}


def answer(
    cause: Cause,
    is_own: bool,
    environ: Environ,
    start_response: StartResponse,
    worded: Worded | None = None,
) -> Iterable[bytes]:
    """With its first two arguments given, this is an app. See `Guard.reply` for `is_own`."""
    request = read_environ(environ)
    reply, custom = choose_answer(cause, is_own, environ, request, "wsgi", TEXT, worded)
    if custom is None:
        start_response(_STATUS_LINES[reply.status], reply.headers)
        return [reply.body]

    def start_with_our_headers(status: str, lines: Lines, *exc_info: Any) -> Any:
        return start_response(status, lines + lacking(reply.headers, lines, TEXT), *exc_info)

    body: Iterable[bytes] = custom(environ, start_with_our_headers)
    return body
