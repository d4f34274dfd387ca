"""Whether the client of a WSGI request has gone. The standard gives no way to ask."""

import functools
import select
from collections.abc import Callable

from limitgate._core.view import RequestView

_SOCKETS = ("gunicorn.socket", "werkzeug.socket")
# Unlike a read, this sees the end of a connection behind a body that is yet to be read.
_HANG_UP = getattr(select, "POLLRDHUP", 0)


def watch(request: RequestView, wake: Callable[[], None]) -> Callable[[], bool]:
    """A `DisconnectHook` that wakes nobody: the client is looked for after each sleep."""
    return functools.partial(_has_left, request)


def _has_left(request: RequestView) -> bool:
    environ = request.raw
    for name in _SOCKETS if isinstance(environ, dict) and hasattr(select, "poll") else ():
        if name in environ:
            poller = select.poll()
            poller.register(environ[name], _HANG_UP)
            return bool(poller.poll(0))
    return False
