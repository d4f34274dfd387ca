"""What the monitor and admin listeners answer."""

import contextlib
import json
from collections.abc import Callable
from importlib import resources
from typing import Any

from limitgate._core.errors import PolicyError, StoreUnavailable
from limitgate._core.logs import log
from limitgate._engine.limiter import Limiter
from limitgate._gate.http1.proxy_protocol import read_header
from limitgate._gate.http1.scanning import BadMessage
from limitgate._gate.options import is_loopback
from limitgate._gate.process.report import Report
from limitgate._gate.proxy.client import ClientConnection
from limitgate._gate.proxy.exchange import Exchange, GateRequest
from limitgate._gate.proxy.service import Service
from limitgate._http.responses import Reply

_PROMETHEUS = "text/plain; version=0.0.4; charset=utf-8"
_PAGE_MAY_USE = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; "
    "connect-src 'self'; frame-ancestors 'none'"
)


def reload(limiter: Limiter) -> tuple[int, dict[str, Any]]:
    """Reload the policy file, and log how that went. Gives a status and a JSON object."""
    try:
        version = limiter.reload()
    except PolicyError as error:
        log.error("The reload was refused, and the running policies are kept:\n%s", error)
        return 400, {"error": "Invalid policies", "faults": list(map(str, error.faults))}
    except (StoreUnavailable, OSError) as error:
        log.error("The reload failed: %s", error)
        return 503, {"error": str(error)}
    log.info("Reloaded: the policies are at version %d.", version)
    return 200, {"version": version}


class AdminConnection(ClientConnection):
    """A connection to the admin or monitor listener. It gets one answer, and no policy applies.

    The monitor may be on any address, so it changes nothing and names no client. The admin
    listener is for this host alone, and no web page from elsewhere may drive it.
    """

    def __init__(self, service: Service, report: Report, is_admin: bool) -> None:
        super().__init__(service)
        self._report, self._is_admin = report, is_admin
        #: The connection's first bytes, for as long as they may be a PROXY header.
        self._start: bytes | None = None if is_admin else b""

    def data_received(self, data: bytes) -> None:
        """A balancer that sends PROXY headers may send one with its health checks too."""
        if self._start is not None:
            data = self._start = self._start + data
            with contextlib.suppress(BadMessage):
                if not (length := read_header(data)[0]):
                    return
                data = data[length:]
            self._start = None
        super().data_received(data)

    def serve(self, exchange: Exchange) -> None:
        self.keep_alive = False
        reply = self._answer(exchange.request)
        body = b"" if exchange.request.method == "HEAD" else reply.body
        self.reply(exchange, Reply(reply.status, reply.headers, body))

    def _answer(self, request: GateRequest) -> Reply:
        # A name that an outsider's DNS points at 127.0.0.1 shows in Host. Unix sockets have none.
        is_foreign = request.peer and request.header("host") and not is_loopback(request.host())
        if self._is_admin and is_foreign:
            return _as_json(403, {"error": "Host must be localhost or a loopback address"})
        routes = _ADMIN_ROUTES if self._is_admin else _MONITOR_ROUTES
        if request.path not in routes:
            return _as_json(404, {"error": f"Try {', '.join(routes)}"})
        method, handle = routes[request.path]
        if method != request.method.replace("HEAD", "GET"):
            return _as_json(405, {"error": f"Use {method}"}, ("Allow", method))
        if method == "POST" and _is_cross_origin(request):
            return _as_json(403, {"error": "A page from another origin may not do this"})
        return handle(self._report)


def _page(report: Report) -> Reply:
    page = resources.files(__package__).joinpath("status.html").read_bytes()
    return _reply(200, "text/html; charset=utf-8", page, ("Content-Security-Policy", _PAGE_MAY_USE))


_MONITOR_ROUTES: dict[str, tuple[str, Callable[[Report], Reply]]] = {
    "/health": ("GET", lambda report: _as_probe(report.health())),
    "/ready": ("GET", lambda report: _as_probe(report.readiness())),
    "/metrics": ("GET", lambda report: _reply(200, _PROMETHEUS, report.metrics().encode())),
}
_ADMIN_ROUTES = _MONITOR_ROUTES | {
    "/": ("GET", _page),
    "/status.json": ("GET", lambda report: _as_json(200, report.status())),
    "/reload": ("POST", lambda report: _as_json(*reload(report.limiter))),
}


def _is_cross_origin(request: GateRequest) -> bool:
    own = (None, f"http://{request.header('host')}")
    site = request.header("sec-fetch-site")
    return request.header("origin") not in own or site not in (None, "same-origin", "none")


def _as_probe(content: dict[str, Any]) -> Reply:
    return _as_json(200 if content["status"] == "ok" else 503, content)


def _as_json(status: int, content: object, *more: tuple[str, str]) -> Reply:
    return _reply(status, "application/json", json.dumps(content).encode() + b"\n", *more)


def _reply(status: int, content_type: str, body: bytes, *more: tuple[str, str]) -> Reply:
    headers = [("Content-Type", content_type), ("Content-Length", str(len(body)))]
    headers += [("Cache-Control", "no-store"), ("X-Content-Type-Options", "nosniff"), *more]
    return Reply(status, headers, body)
