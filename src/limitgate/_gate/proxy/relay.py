"""The gate as a reverse proxy: an admitted request goes to the backend, and its response back."""

import re

from limitgate._core.view import NOBODY
from limitgate._gate.http1.bodies import Body, Filtered, body_of
from limitgate._gate.http1.fields import (
    CHUNKED,
    UNDECLARED,
    UPGRADE_LINES,
    as_block,
    as_lines,
    framing_line,
)
from limitgate._gate.http1.forwarding import forwarded_head, hops_left
from limitgate._gate.http1.heads import ResponseHead
from limitgate._gate.http1.scanning import BadMessage, has_head
from limitgate._gate.proxy.client import ClientConnection
from limitgate._gate.proxy.connection import FINISHING, FORWARDED, SETTLING
from limitgate._gate.proxy.exchange import Exchange
from limitgate._gate.proxy.upstream import Upstream
from limitgate._http.responses import Reply
from limitgate._request.clients import Clients

_ACCEPT_ENCODING = re.compile(rb"(?i)\r\naccept[-_]encoding:[^\r]*")
_PIECE_BYTES = 65_536
_IDEMPOTENT = frozenset(("GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"))


class ProxyConnection(ClientConnection):
    def prepare(self) -> None:
        ClientConnection.prepare(self)
        self._pool = self.service.pool
        #: `peer` as parsed, and its parser. A reload can change whether it is trusted.
        self._clients: Clients | None = None
        self._peer_client = NOBODY
        self._upstream: Upstream | None = None
        #: How many more new connections the request may be tried on.
        self._tries_left = 0
        #: Whether a backend may have had the request before the present try.
        self._may_have_been_sent = False
        self._awaits_continue = False
        self._response_body: Body | None = None
        self._backend_keeps_alive = False

    def serve(self, exchange: Exchange) -> None:
        clients = self.service.guard.plan().clients
        if clients is not self._clients:
            self._clients, self._peer_client = clients, clients.parse(self.peer)
            clients.note_unlisted_proxy(exchange.request)
        exchange.request.peer_client = self._peer_client
        ClientConnection.serve(self, exchange)

    def admit(self, exchange: Exchange) -> None:
        line, head = exchange.line, exchange.head
        hops = hops_left(line, head)
        if hops is not None and hops < 0:
            status = 200 if line.method == "OPTIONS" else 405
            self.reply(exchange, Reply(status, [("Content-Length", "0")], b""))
            return
        if exchange.upload is not None:
            exchange.meter = exchange.upload.meter()
            if self.body is None and head.length != UNDECLARED:
                head.length = exchange.request.body.length
        self.state, self._awaits_continue = FORWARDED, head.expects_continue
        self._tries_left, self._may_have_been_sent = len(self._pool.listed), False
        self._send(exchange, self._forwarded(exchange), True)

    def _forwarded(self, exchange: Exchange) -> bytes:
        scheme = "https" if self.service.has_tls else "http"
        trusted, host = self._peer_client.trusted, self._pool.host_for(exchange.head.host)
        head = forwarded_head(exchange.line, exchange.head, self.peer, trusted, scheme, host)
        if exchange.meter is not None:  # A compressed response would hide its usage.
            head = _ACCEPT_ENCODING.sub(b"", head)[:-2] + b"Accept-Encoding: identity\r\n\r\n"
        return head

    def _send(self, exchange: Exchange, request: bytes, may_reuse: bool) -> None:
        self._drop_backend()
        self._upstream = self._pool.send(self, request, may_reuse)
        if self._upstream is None:
            exchange.refund()
            self.fail(502)
        else:
            exchange.endpoint = self._upstream.endpoint

    def advance(self) -> None:
        ClientConnection.advance(self)
        if self._upstream is not None and self._upstream.is_open:
            self._upstream.throttle()

    def relay(self, exchange: Exchange) -> bool:
        upstream = self._upstream
        assert upstream is not None
        if exchange.upload is not None and not upstream.write_paused:
            if piece := exchange.upload.take(_PIECE_BYTES):
                upstream.write_body(piece if self.body is None else self.body.resume(piece))
                self.renew_deadline()
            else:
                exchange.drop_upload()
            return True
        if self.body is not None and self.has_input() and not upstream.write_paused:
            self._awaits_continue = False
            upstream.write_body(self.read_body(self.body))
            return True
        if upstream.has_input() and self.write_paused:
            return False
        try:
            if upstream.has_input() and self._read_response(exchange, upstream):
                return True
        except BadMessage as error:
            self._on_backend_failure(exchange, upstream, 502, f"its response is faulty: {error}")
            return True
        if upstream.end_status:
            self._on_backend_end(exchange, upstream)
        return upstream.end_status != 0

    def _read_response(self, exchange: Exchange, upstream: Upstream) -> bool:
        """Consume a head, or what has come of the body. Tells whether anything was consumed."""
        data, start, body = upstream.received, upstream.at, self._response_body
        upstream.request = b""
        if body is not None:
            content, upstream.at = body.take(data, start)
            if body.done:
                self._end_response(exchange, upstream, content)
            elif exchange.meter is not None:  # This may be the last event, which settles.
                self.withhold(exchange, content, SETTLING)
            else:
                self.write(content)
        else:
            if not has_head(data, start, 0):
                return False
            head = ResponseHead()
            upstream.at = head.read(data, start)
            if head.status >= 200 or head.status == 101:
                self._begin_response(exchange, upstream, head)
            elif not exchange.line.is_http10:
                self._awaits_continue &= head.status != 100
                text = f"HTTP/1.1 {head.status} {head.reason}{head.passed()}\r\n\r\n"
                self.write(text.encode("latin-1"))
        self.renew_deadline()
        return True

    def _begin_response(self, exchange: Exchange, upstream: Upstream, head: ResponseHead) -> None:
        is_http10, status = exchange.line.is_http10, head.status
        if status == 101 and not (head.is_websocket() and exchange.head.wants_websocket):
            raise BadMessage("it switched to a protocol that was not offered")
        has_body = status == 101 or not (exchange.line.method == "HEAD" or status in (204, 304))
        # The length that the client is told. An HTTP/1.0 client knows no chunks.
        declared, meter = head.length, exchange.meter
        if meter is not None:
            meter.begin(status, as_lines(head.passed()))
            declared = UNDECLARED if meter.shortens() and has_body else declared
        if status in (101, 204) or (declared < 0 and is_http10):
            declared = UNDECLARED
        elif declared < 0 and has_body:
            declared = CHUNKED
        length, send_chunks = head.length if has_body else 0, declared == CHUNKED
        if meter is None:
            body = body_of(length, send_chunks)
        else:
            body = Filtered(length, send_chunks, meter.feed)
        # A fault in what has come of the body can still be answered, and counted, as a 502.
        content, upstream.at = body.take(upstream.received, upstream.at)
        if has_body and declared == UNDECLARED:
            self.keep_alive = False
        if status == 101:
            self.body = body_of(UNDECLARED, send_chunks=False)
        self._response_body, self._backend_keeps_alive = body, head.keep_alive
        exchange.is_long_lived = not body.done and head.is_long_lived()
        upstream.endpoint.failures = 0
        if 502 <= status <= 504:
            is_safe = exchange.line.method == "GET" and _is_safe_to_retry(exchange)
            request = self._forwarded(exchange) if is_safe else b""
            self._pool.record_error(upstream.endpoint, request)
        else:
            upstream.endpoint.errors = 0
        self.service.record_latency(exchange.age_us())

        block, lines = head.passed() + framing_line(declared), []
        if status == 426:
            block += head.upgrade_lines()
        if head.has_rate_headers or exchange.reads_response_lines():
            block, lines = "", as_lines(block)
        completed = as_block(exchange.complete(status, lines, body.done))
        date = "" if head.has_date else self.service.date_line
        ending = UPGRADE_LINES if status == 101 else self.connection_lines(exchange)
        text = f"HTTP/1.1 {status} {head.reason}{block}{completed}{date}{ending}\r\n\r\n"
        if body.done:
            self._end_response(exchange, upstream, text.encode("latin-1") + content)
        else:
            self.withhold(exchange, text.encode("latin-1") + content, SETTLING)

    def _end_response(self, exchange: Exchange, upstream: Upstream, last_bytes: bytes) -> None:
        is_sent = self.body is None and exchange.upload is None
        if self._backend_keeps_alive and is_sent and upstream.is_reusable():
            self._pool.keep(upstream)
            self._upstream = None
        self._drop_backend()
        exchange.release()
        self.withhold(exchange, last_bytes, FINISHING)

    def _on_backend_end(self, exchange: Exchange, upstream: Upstream) -> None:
        body = self._response_body
        last_bytes = None if body is None or upstream.fault else body.at_close()
        if last_bytes is not None:
            self._end_response(exchange, upstream, last_bytes)
            return
        cause = upstream.fault or "the connection ended early: closed by the backend"
        if upstream.is_reused and upstream.is_undelivered:
            self._send(exchange, upstream.request, False)
        elif upstream.is_reused and upstream.request and _is_safe_to_retry(exchange):
            self._may_have_been_sent = True
            self._send(exchange, upstream.request, False)
        elif upstream.is_undelivered and self._tries_left > 1:
            self._tries_left -= 1
            self._pool.record_failure(upstream.endpoint, cause)
            self._send(exchange, upstream.request, False)
        else:
            self._on_backend_failure(exchange, upstream, upstream.end_status, cause)

    def on_upstream_timeout(self, exchange: Exchange) -> None:
        assert self._upstream is not None
        if exchange.is_long_lived:
            self.renew_deadline()
        elif self.body is None or self._awaits_continue or self._upstream.write_paused:
            self._on_backend_failure(exchange, self._upstream, 504, "it was silent for too long")
        else:
            self.keep_alive = False
            self.fail(408)

    def _on_backend_failure(
        self, exchange: Exchange, upstream: Upstream, status: int, cause: str
    ) -> None:
        self._pool.record_failure(upstream.endpoint, cause)
        if upstream.is_undelivered and not self._may_have_been_sent:
            exchange.refund()
        self.fail(status)

    def fail(self, status: int, detail: str = "") -> None:
        self._drop_backend()
        ClientConnection.fail(self, status, detail)

    def end_exchange(self, state: int) -> None:
        self._drop_backend()
        ClientConnection.end_exchange(self, state)

    def _drop_backend(self) -> None:
        upstream, self._upstream = self._upstream, None
        self._response_body = None
        if upstream is not None:
            self._pool.drop(upstream, self.exchange is not None and self.exchange.status == 101)


def _is_safe_to_retry(exchange: Exchange) -> bool:
    """Whether it does no harm if a backend gets the request twice."""
    return exchange.line.method in _IDEMPOTENT and exchange.head.length in (0, UNDECLARED)
