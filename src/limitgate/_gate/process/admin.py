"""What the monitor and admin listeners answer."""

import json
from collections.abc import Callable
from importlib import resources
from typing import Any

from limitgate._core.errors import PolicyError, StoreUnavailable
from limitgate._core.logs import log
from limitgate._engine.limiter import Limiter
from limitgate._gate.options import is_loopback
from limitgate._gate.process.report import Report
from limitgate._gate.proxy.client import ClientConnection
from limitgate._gate.proxy.exchange import Exchange, GateRequest
from limitgate._gate.proxy.service import Service
from limitgate._http.responses import Reply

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


class Monitor:
    """The listener that may be on any address, so it changes nothing and names no client."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._routes: dict[str, tuple[str, Callable[[], Reply]]] = {
            "/health": ("GET", lambda: _as_probe(report.health())),
            "/ready": ("GET", lambda: _as_probe(report.readiness())),
            "/metrics": ("GET", self._metrics),
        }

    def answer(self, request: GateRequest) -> Reply:
        if request.path not in self._routes:
            return _as_json(404, {"error": f"Try {', '.join(self._routes)}"})
        method, handle = self._routes[request.path]
        if method != request.method.replace("HEAD", "GET"):
            reply = _as_json(405, {"error": f"Use {method}"})
            reply.headers.append(("Allow", method))
            return reply
        if method == "POST" and _is_cross_origin(request):
            return _as_json(403, {"error": "A page from another origin may not do this"})
        return handle()

    def _metrics(self) -> Reply:
        text = self._report.metrics().encode()
        return _reply(200, "text/plain; version=0.0.4; charset=utf-8", text)


class Admin(Monitor):
    """For this host alone. Nothing here may be driven by a web page from elsewhere."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self._routes |= {
            "/": ("GET", self._page),
            "/status.json": ("GET", lambda: _as_json(200, report.status())),
            "/reload": ("POST", lambda: _as_json(*reload(report.limiter))),
        }

    def answer(self, request: GateRequest) -> Reply:
        # A name that an outsider's DNS points at 127.0.0.1 shows in Host. Unix sockets have none.
        if request.peer and request.header("host") and not is_loopback(request.host()):
            return _as_json(403, {"error": "Host must be localhost or a loopback address"})
        return super().answer(request)

    def _page(self) -> Reply:
        page = resources.files(__package__).joinpath("status.html").read_bytes()
        reply = _reply(200, "text/html; charset=utf-8", page)
        reply.headers.append(("Content-Security-Policy", _PAGE_MAY_USE))
        return reply


class AdminConnection(ClientConnection):
    """A connection to the admin or monitor listener. It gets one answer, and no policy applies."""

    def __init__(self, service: Service, routes: Monitor) -> None:
        super().__init__(service)
        self._routes = routes

    def serve(self, exchange: Exchange) -> None:
        self.keep_alive = False
        reply = self._routes.answer(exchange.request)
        body = b"" if exchange.request.method == "HEAD" else reply.body
        self.reply(exchange, Reply(reply.status, reply.headers, body))


def _is_cross_origin(request: GateRequest) -> bool:
    own = (None, f"http://{request.header('host')}")
    site = request.header("sec-fetch-site")
    return request.header("origin") not in own or site not in (None, "same-origin", "none")


def _as_probe(content: dict[str, Any]) -> Reply:
    return _as_json(200 if content["status"] == "ok" else 503, content)


def _as_json(status: int, content: object) -> Reply:
    return _reply(status, "application/json", json.dumps(content).encode() + b"\n")


def _reply(status: int, content_type: str, body: bytes) -> Reply:
    headers = [("Content-Type", content_type), ("Content-Length", str(len(body)))]
    headers += [("Cache-Control", "no-store"), ("X-Content-Type-Options", "nosniff")]
    return Reply(status, headers, body)
