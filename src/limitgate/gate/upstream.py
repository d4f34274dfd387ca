"""A connection to the backend, which serves one client's request at a time."""

import asyncio
from typing import TYPE_CHECKING, cast

from limitgate.gate import fields
from limitgate.gate.bodies import LAST_CHUNK, Body, body_of
from limitgate.gate.fields import CHUNKED, MAX_HEAD_BYTES, UNDECLARED, BadMessage
from limitgate.gate.replies import ResponseHead, read_response
from limitgate.responses import is_preflight
from limitgate.ticket import by_response, slots

if TYPE_CHECKING:
    from limitgate.gate.client import ClientConnection
    from limitgate.gate.pool import Pool

_IDEMPOTENT = frozenset(("GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"))
_NO_HEAD = read_response(b"HTTP/1.1 204")


class Upstream(asyncio.Protocol):
    def __init__(self, pool: "Pool") -> None:
        self._pool = pool
        self._transport: asyncio.Transport | None = None
        self.connecting: asyncio.Future[None] | None = None
        #: Whether what is sent now would only pile up.
        self.is_blocked = True
        self.idle_since = 0.0
        self._client: ClientConnection | None = None
        #: The request's head, while it may yet be sent: at all, or again on another connection.
        self._request = b""
        self._head: ResponseHead = _NO_HEAD
        self._body: Body | None = None
        self._unread = b""
        self._read_paused = self._settling = self._sends_chunks = False
        self._lost: tuple[Exception | None] | None = None

    def begin(self, client: "ClientConnection", request: bytes) -> None:
        self._client, client.upstream, self._request = client, self, request
        if self._transport is not None:
            self._transport.write(request)

    def send(self, content: bytes) -> None:
        self._request = b""
        if self._transport is not None and not self._transport.is_closing():
            self._transport.write(content)

    def abandon(self) -> None:
        """Close, as the response is no longer wanted or the connection is no longer fit."""
        self._client = None
        if self._transport is not None:
            is_tunnel = self._head.is_websocket and not self.is_blocked
            self._transport.close() if is_tunnel else self._transport.abort()
        elif self.connecting is not None:
            self.connecting.cancel()

    @property
    def is_open(self) -> bool:
        return self._transport is not None and not self._transport.is_closing()

    @property
    def is_endless(self) -> bool:
        """Whether this is a tunnel or an event stream, in which silence is no fault."""
        if self._body is None:
            return False
        content_type = self._head.header("content-type") or ""
        return self._head.is_websocket or content_type.lower().startswith("text/event-stream")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast("asyncio.Transport", transport)
        if self._client is None:
            return self.abandon()
        self._transport.write(self._request)
        self._request = b""  # Only a connection that has sat idle earns a second try.
        self.resume_writing()

    def pause_writing(self) -> None:
        self.is_blocked = True

    def resume_writing(self) -> None:
        self.is_blocked = False
        if self._client is not None:
            self._client.service.loop.call_soon(self._client.advance)

    def pause_reading(self) -> None:
        if not self._read_paused and self._transport and not self._transport.is_closing():
            self._read_paused = True
            self._transport.pause_reading()

    def resume_reading(self) -> None:
        if self._read_paused and self._transport and not self._transport.is_closing():
            self._read_paused = False
            self._transport.resume_reading()

    def data_received(self, data: bytes) -> None:
        if (client := self._client) is None:
            return self.abandon()
        try:
            if self._body is None:
                self._receive_head(client, self._unread + data if self._unread else data)
            else:
                self._pass_body(client, self._body, b"", data, 0)
        except BadMessage as error:
            self.fail(f"its response is faulty: {error}")

    def connection_lost(self, error: Exception | None) -> None:
        self._pool.discard(self)
        if (client := self._client) is None:
            return
        if self._settling:
            self._lost = (error,)
        elif self._body is not None and self._head.length == UNDECLARED and error is None:
            self._finish(client, LAST_CHUNK if self._sends_chunks else b"", reusable=False)
        elif self._request and not client.is_sending and client.line.method in _IDEMPOTENT:
            self._client = None
            self._pool.connect().begin(client, self._request)
        else:
            self.fail(f"the connection ended early: {error or 'closed by the backend'}")

    def fail(self, cause: str, status: int = 502) -> None:
        if (client := self._client) is not None:
            self._pool.log_failure(cause)
            client.fail(status)
            client.advance()

    def _receive_head(self, client: "ClientConnection", data: bytes) -> None:
        self._request, self._unread, at = b"", data, 0
        while not self._settling:
            end = data.find(b"\r\n\r\n", at, at + MAX_HEAD_BYTES + 4)
            if end < 0:
                if len(data) - at >= MAX_HEAD_BYTES + 4 or data.find(b"\n\n", at) >= 0:
                    raise BadMessage("its head is too large, or lacks CRLF line ends")
                break
            if (sent := data[at:end]) != self._head.sent:
                self._head = read_response(sent)
            head = self._head
            if head.status >= 200 or head.status == 101:
                if client.ticket is not None and self._awaits_settling(client, head):
                    break
                self._unread = b""
                return self._respond(client, head, data, end + 4)
            if not client.line.is_old and not client.transport.is_closing():
                client.transport.write(head.passed + b"\r\n\r\n")
            at = end + 4
        self._unread = data[at:]

    def _awaits_settling(self, client: "ClientConnection", head: ResponseHead) -> bool:
        """Correct the charge before the client can see the response and ask again."""
        assert client.ticket is not None
        true_cost = by_response(head.status, head.header, is_preflight(client.request()))
        if settling := client.ticket.start_settling(true_cost):
            self._settling = True
            self.pause_reading()
            settling.add_done_callback(self._settled)
        client.verdict = client.ticket.shown
        return self._settling

    def _settled(self, _: object) -> None:
        self._settling = False
        self.resume_reading()
        self.data_received(b"")
        if self._lost is not None:
            self.connection_lost(*self._lost)

    def _respond(
        self, client: "ClientConnection", head: ResponseHead, data: bytes, at: int
    ) -> None:
        line, length, framing = client.line, head.length, head.framing
        if head.status == 101:
            if not (head.is_websocket and client.head.wants_websocket) or length != UNDECLARED:
                raise BadMessage("it switched to a protocol that was not offered")
            client.become_tunnel()
        elif line.method == "HEAD" or head.status == 204 or head.status == 304:
            length, framing = 0, b"" if line.is_old and length == CHUNKED else framing
        elif length < 0 and line.is_old:
            client.keep_alive, framing = False, b""
        elif length < 0:
            framing = fields.framing_line(CHUNKED)
        figures = head.figures
        if client.verdict is not None:
            figures = client.service.door.rate_headers.added_to(figures, client.verdict)
        about_connection = _UPGRADE if head.status == 101 else client.connection_lines()
        start = b"%b%b%b%b\r\n\r\n" % (
            head.passed,
            framing,
            fields.as_block(figures),
            about_connection,
        )
        if len(data) - at == length:
            client.status = head.status
            return self._finish(client, start + data[at:], reusable=head.keep_alive)
        self._sends_chunks = length < 0 and bool(framing)
        self._body = body_of(length, send_chunks=self._sends_chunks)
        self._pass_body(client, self._body, start, data, at)
        if head.status == 101:
            client.advance()

    def _pass_body(
        self, client: "ClientConnection", body: Body, start: bytes, data: bytes, at: int
    ) -> None:
        content, at = body.take(data, at)
        client.status = self._head.status
        if body.done:
            self._finish(
                client, start + content, reusable=self._head.keep_alive and at == len(data)
            )
        elif not client.transport.is_closing():
            client.expect_backend()
            client.transport.write(start + content)
            if client.write_paused:
                self.pause_reading()

    def _finish(self, client: "ClientConnection", last_bytes: bytes, *, reusable: bool) -> None:
        self._client = self._body = client.upstream = None
        if reusable and not client.is_sending and self._lost is None:
            if self._read_paused:
                self.resume_reading()
            self._pool.release(self)
        else:
            self.abandon()
        if client.ticket is not None and (releasing := client.ticket.start_settling(slots)):
            releasing.add_done_callback(lambda _: _conclude(client, last_bytes))
        else:
            _conclude(client, last_bytes)


_UPGRADE = b"\r\nConnection: upgrade\r\nUpgrade: websocket"


def _conclude(client: "ClientConnection", last_bytes: bytes) -> None:
    client.finish(last_bytes)
    client.advance()
