"""Completing a Flask request that has met a route limit, and no middleware of ours."""

from typing import Any

import flask

from limitgate._http import headers
from limitgate.wsgi.bodies import Body, is_file

#: Where an environ holds its context, if no middleware further out will complete that.
TO_COMPLETE = "limitgate.to_complete"


def current_request() -> Any:
    return flask.request._get_current_object()  # type: ignore[attr-defined]


def complete(response: flask.Response) -> flask.Response:
    """Runs after every other `after_request` function, as one may replace the response."""
    environ = current_request().environ
    if TO_COMPLETE not in environ:
        return response
    context = environ.pop(TO_COMPLETE)
    # waitress's files have a length, which Flask takes to mean that they are not streamed.
    goes_on = context.holds_slots and (response.is_streamed or response.direct_passthrough)
    theirs = response.headers.to_wsgi_list()
    lines = context.complete(response.status_code, theirs, not goes_on)
    context.settle()
    if goes_on:
        context.unsent = headers.content_length(theirs)
        body = Body(context, response.response)
        response.response = body.as_file() if is_file(response.response, environ) else body
    if lines[: len(theirs)] == theirs:
        lines = lines[len(theirs) :]
    else:
        response.headers.clear()
    for name, value in lines:
        response.headers.add(name, value)
    return response


@flask.request_tearing_down.connect
def _complete_after_failure(app: flask.Flask, **_: Any) -> None:
    """In debug mode an exception leaves no response for `complete` to see."""
    if (context := flask.request.environ.pop(TO_COMPLETE, None)) is not None:
        Body(context).end(500)
