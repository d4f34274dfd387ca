"""Frameworks that would answer 500 for a refusal before it came out to a middleware."""

import functools
import weakref
from collections.abc import Iterable
from typing import Any

from limitgate._core.decision import RateLimited
from limitgate._core.errors import HandledError
from limitgate._core.process import process
from limitgate._http.layers import layers
from limitgate._http.versions import advise
from limitgate.wsgi.answers import answer


def hook_into(app: object) -> None:
    """Call this once the app is built, as its extensions replace the same methods."""
    for layer in layers(app):
        if hasattr(layer, "error_handler_spec"):
            hook_into_flask(layer)
        elif is_falcon(layer):
            hook_into_falcon(layer, _falcon_handler)


def hook_into_flask(app: Any) -> None:
    """Extensions such as Flask-RESTful see an exception before any error handler does."""
    hooked: weakref.WeakSet[Any] = process.kept("hooked Flask apps", weakref.WeakSet)
    if app in hooked:
        return
    handle, handle_crash = app.handle_user_exception, app.handle_exception
    restx_api = getattr(getattr(handle, "func", None), "__self__", None)

    def handle_user_exception(error: Exception) -> Any:
        restx_handlers = getattr(restx_api, "_own_and_child_error_handlers", ())
        if isinstance(error, HandledError) and type(error) not in restx_handlers:
            return _flask_response(app, error)
        try:
            return handle(error)
        except HandledError as raised:  # An error handler may have a limit too.
            return _flask_response(app, raised)

    def handle_exception(error: Exception) -> Any:
        try:
            return handle_crash(error)
        except HandledError as raised:
            return app.finalize_request(_flask_response(app, raised), from_error_handler=True)

    app.handle_user_exception, app.handle_exception = handle_user_exception, handle_exception
    hooked.add(app)


def _flask_response(app: Any, raised: Exception) -> Any:
    from flask import request

    if (own := error_handler(app, request.blueprints, None, type(raised))) is not None:
        return app.ensure_sync(own)(raised)

    def worded() -> Any:
        error = too_many_requests(raised)
        handler = error_handler(app, request.blueprints, 429, type(error))
        try:
            return handler and app.make_response(app.ensure_sync(handler)(error))
        except HandledError:
            return None

    return functools.partial(answer, raised, False, worded=worded)


def error_handler(app: Any, blueprints: Iterable[str], status: int | None, kind: type) -> Any:
    """A Flask or Quart app's handler for just this class. A catch-all knows of no refusal."""
    by_class = (app.error_handler_spec[name][status] for name in (*blueprints, None))
    return next((handlers[kind] for handlers in by_class if kind in handlers), None)


def too_many_requests(raised: Exception) -> Exception:
    """What a handler for 429 expects, with the refusal as its cause."""
    from werkzeug.exceptions import TooManyRequests

    assert isinstance(raised, RateLimited)
    error = TooManyRequests(str(raised))
    error.__cause__ = raised
    return error


def is_falcon(app: object) -> bool:
    return hasattr(app, "add_error_handler") and hasattr(app, "req_options")


def hook_into_falcon(app: Any, handler: Any) -> None:
    advise("falcon")
    app.add_error_handler(HandledError, handler)


def _falcon_handler(req: Any, resp: Any, raised: Exception, params: object) -> None:
    def start_response(status: str, lines: Any, exc_info: object = None) -> None:
        resp.status = status
        resp.set_headers(lines)

    resp.data = b"".join(answer(raised, False, req.env, start_response))
