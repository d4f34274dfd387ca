"""One worker's connections to the backends: opening them, and finding which backends are up."""

import asyncio
import errno
import socket
from typing import Any

from limitgate._core.logs import Notice
from limitgate._gate.options import Address, Options
from limitgate._gate.proxy.balancer import Balancer
from limitgate._gate.proxy.batch import Batch
from limitgate._gate.proxy.connection import Connection
from limitgate._gate.proxy.endpoints import Endpoints
from limitgate._gate.proxy.outliers import fails_alone
from limitgate._gate.proxy.sockets import HAS_EPOLL, poller_of
from limitgate._gate.proxy.upstream import Endpoint, Upstream
from limitgate._gate.scoreboard import ERRORS, Scores, backend_position

# Below the keep-alive of common backends (gunicorn's is 2 s). A request that is sent just as the
# backend closes can fail, and not every one may be sent again.
_IDLE_S = 1.0
_CONNECT_TIMEOUT_S = 5.0
_PROBE_EVERY_S = 1.0
# A probe cannot test an endpoint that accepts connections and then fails, so that one is ejected.
_MAX_FAILURES, _MAX_ERRORS, _EJECTION_S = 3, 5, 5.0
_LOCAL_ERRORS = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


class Pool(Balancer):
    def __init__(self, options: Options, batch: Batch, scores: Scores) -> None:
        backends = options.backends
        self.endpoints = Endpoints(backends, scores)
        super().__init__(self.endpoints.listed, self.endpoints.usable)
        self._batch = batch
        self._scores = scores
        self._log_failure = Notice("The backend %s failed: %s", every_s=5)
        if options.upstream_host:
            self.host, self.replaces_host = options.upstream_host, True
        elif backends and backends[0].address.port:
            name, port = backends[0].address
            self.host = str(Address(name.encode("idna").decode(), port))

    def record_failure(self, endpoint: Endpoint, cause: str) -> None:
        """An endpoint has failed a request."""
        self._scores.add(backend_position(endpoint.position, ERRORS), 1)
        self._log_failure(endpoint.address, cause)
        endpoint.failures += 1
        if endpoint.failures >= _MAX_FAILURES and endpoint.is_up:
            self._eject(endpoint, _EJECTION_S)

    def record_error(self, endpoint: Endpoint, request: bytes) -> None:
        """An endpoint has answered 502, 503 or 504. `request` is empty unless it is safe."""
        endpoint.errors += 1
        others = [each for each in self.endpoints.usable if each is not endpoint]
        if endpoint.errors >= _MAX_ERRORS and others and endpoint.check is None:
            other = min(others, key=lambda each: each.errors)
            request = request or f"GET / HTTP/1.1\r\nHost: {self.host}\r\n\r\n".encode()
            endpoint.check = asyncio.ensure_future(self._check(endpoint, other, request))

    async def _check(self, endpoint: Endpoint, other: Endpoint, request: bytes) -> None:
        if await fails_alone(endpoint, other, request):
            self.record_failure(endpoint, "it answers 502, 503 or 504 where another does not")
            self._eject(endpoint, _EJECTION_S)
        await asyncio.sleep(_PROBE_EVERY_S)
        endpoint.check = None

    def tick(self, now: float) -> None:
        self.now = now
        self.endpoints.tick(now)
        for endpoint in self.endpoints.listed:
            while endpoint.idle and now - endpoint.idle[0].idle_since >= _IDLE_S:
                endpoint.idle.pop(0).abort()
            if not endpoint.is_up and now >= endpoint.probe_at:
                self._probe(endpoint)

    def _eject(self, endpoint: Endpoint, wait_s: float) -> None:
        endpoint.probe_at = self.now + wait_s
        self.endpoints.mark(endpoint, False)

    def _probe(self, endpoint: Endpoint) -> None:
        """Connect with no request, so that no client waits for an endpoint that may be down."""
        if endpoint.probe is None or endpoint.probe.connecting is None:
            endpoint.probe = self.connect(endpoint, None, b"")

    def connect(self, endpoint: Endpoint, client: Connection | None, request: bytes) -> Upstream:
        upstream = Upstream(self._batch, endpoint, client, request)
        upstream.connecting = asyncio.ensure_future(self._connect(upstream))
        return upstream

    async def _connect(self, upstream: Upstream) -> None:
        endpoint = upstream.endpoint
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT_S):
                await open_connection(upstream)
        except TimeoutError:
            self._eject(endpoint, _PROBE_EVERY_S)
            upstream.end(504, "it did not accept the connection in time")
        except OSError as error:
            if error.errno not in _LOCAL_ERRORS:
                self._eject(endpoint, _PROBE_EVERY_S)
            upstream.end(502, f"cannot connect: {error}")
        except asyncio.CancelledError:
            # If every client gives up first, only a probe can find that the endpoint is silent.
            self._probe(endpoint)
            raise
        else:
            self.endpoints.mark(endpoint, True)
        finally:
            upstream.connecting = None


async def open_connection(upstream: Any) -> None:
    loop, backend = asyncio.get_running_loop(), upstream.endpoint.backend
    host, port = upstream.endpoint.address
    if port is None:
        await loop.create_unix_connection(lambda: upstream, host)
    elif backend.tls is None and HAS_EPOLL:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as connecting:
            connecting.setblocking(False)
            connecting.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await loop.sock_connect(connecting, (host, port))
            poller_of(upstream.batch).adopt(connecting.detach(), (host, port), upstream)
    elif backend.tls is None:
        await loop.create_connection(lambda: upstream, host, port)
    else:
        raw_transport, waiting = await loop.create_connection(asyncio.Protocol, host, port)
        name = backend.address.host
        secured = await loop.start_tls(raw_transport, waiting, backend.tls, server_hostname=name)
        if secured is None or raw_transport.is_closing():
            raise ConnectionResetError("it closed after the TLS handshake")
        upstream.raw_transport = raw_transport
        secured.set_protocol(upstream)
        upstream.connection_made(secured)
