"""How long a request has waited in its server, where a middleware cannot see the queue."""

import socket
import struct
import time

from limitgate._core.logs import Notice
from limitgate._core.view import RequestView
from limitgate._request.clients import Clients

# `tcpi_last_data_recv` in Linux's `struct tcp_info`: the milliseconds since the last bytes came.
_TCP_INFO = getattr(socket, "TCP_INFO", None)
_LAST_DATA = struct.Struct("52xI")
_YEAR_2200 = 7_258_118_400

_log_no_sign = Notice(
    "This server does not show how long a request has waited for a worker, so a fair-share policy "
    "cannot shed that queue. Run gunicorn on a TCP port under Linux, have a proxy in "
    "trusted_proxies send X-Request-Start, or apply the policy at the gate."
)


def waited_s(request: RequestView, clients: Clients) -> float:
    """For a request that came through WSGI, and 0 for any other."""
    environ = request.raw
    if not isinstance(environ, dict) or "wsgi.version" not in environ:
        return 0
    connection = environ.get("gunicorn.socket")
    # ProxyFix replaces the peer's address, so only the socket tells.
    is_unix = connection is not None and connection.family == socket.AF_UNIX
    if connection is not None and _TCP_INFO is not None and not is_unix:
        info = connection.getsockopt(socket.IPPROTO_TCP, _TCP_INFO, _LAST_DATA.size)
        return float(_LAST_DATA.unpack(info)[0] / 1000)
    header = request.header("x-request-start")
    if header is not None and clients.trusts(None if is_unix else request.peer):
        return _seconds_since(header)
    _log_no_sign()
    return 0


def _seconds_since(header: str) -> float:
    """nginx sends seconds, Heroku milliseconds and Apache microseconds, some after `t=`."""
    try:
        started = float(header.rpartition(",")[2].strip().removeprefix("t="))
    except ValueError:
        return 0
    for unit in (1, 1e3, 1e6):
        if 0 < started / unit < _YEAR_2200:
            return max(time.time() - started / unit, 0)
    return 0
