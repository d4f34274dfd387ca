"""A client's connection: its requests in order, the decision on each, and its timeouts.

Every request passes through the same states, whether the store answers at once or later. What
becomes of an admitted request is left to a subclass.
"""

import asyncio
import logging
import socket
import struct
import traceback
from http import HTTPStatus

from limitgate._core.logs import Notice
from limitgate._gate.http1.bodies import Body, body_of
from limitgate._gate.http1.fields import CHUNKED, BadMessage, as_block, has_head
from limitgate._gate.http1.heads import NO_HEAD, NO_LINE, Head, Line
from limitgate._gate.proxy.connection import (
    CLOSING,
    DECIDING,
    FINISHING,
    FORWARDED,
    IDLE,
    NEW,
    READING_HEAD,
    SETTLING,
    STREAMING,
    Inbound,
)
from limitgate._gate.proxy.exchange import Exchange
from limitgate._gate.proxy.service import Service
from limitgate._http.responses import Reply

# A refused request's body is read and dropped up to this size; a larger one ends the connection.
_MOST_DROPPED_BYTES = 65_536
# A body must grow by this much within each timeout.
_LEAST_PROGRESS_BYTES = 512
_LINGER_S = 5.0
# A client that has stopped sending may be gone, or may be waiting for its response.
_HALF_CLOSED_S = 1.0
# After this many steps a connection waits for the next batch, so a pipeline starves no other.
_STEPS_A_TURN = 16
_STATUS_LINES = {each.value: f"HTTP/1.1 {each.value} {each.phrase}" for each in HTTPStatus}
_log_failure = Notice("A request failed:\n%s", every_s=1, level=logging.ERROR)


class ClientConnection(Inbound):
    __slots__ = (
        "_half_closed",
        "_may_send_more",
        "_progress_bytes",
        "_searched_bytes",
        "_unsent_bytes",
        "_withheld",
        "body",
        "exchange",
        "keep_alive",
        "service",
    )

    def __init__(self, service: Service) -> None:
        self.service = service
        Inbound.__init__(self, service.batch, service.now + self.service.head_timeout_s)
        #: The request in hand, from DECIDING to FINISHING.
        self.exchange: Exchange | None = None
        #: What is left of the request's body.
        self.body: Body | None = None
        self.keep_alive = False
        #: How much of an unfinished head is known not to hold its end.
        self._searched_bytes = 0
        self._withheld = b""
        self._half_closed = False
        self._may_send_more = True
        self._progress_bytes = 0
        self._unsent_bytes = 0

    def serve(self, exchange: Exchange) -> None:
        """A request's head has come."""
        self.state = DECIDING
        exchange.start_deciding(self)

    def refusal(self, exchange: Exchange) -> Reply:
        return exchange.refusal(exchange.request)

    def admit(self, exchange: Exchange) -> None:
        raise NotImplementedError

    def relay(self, exchange: Exchange) -> bool:
        """Take one step while FORWARDED or STREAMING. Tells whether there was one to take."""
        raise NotImplementedError

    def on_silence(self, exchange: Exchange) -> None:
        """The deadline has passed while FORWARDED or STREAMING."""
        raise NotImplementedError

    def written(self, exchange: Exchange, reply: Reply) -> bytes:
        """One of the gate's own replies, as this kind of client needs it."""
        status_line = _STATUS_LINES.get(reply.status) or f"HTTP/1.1 {reply.status} "
        block, ending = as_block(reply.headers), self.connection_lines(exchange)
        head = f"{status_line}{block}{self.service.date_line}{ending}\r\n\r\n"
        return head.encode("latin-1") + reply.body

    def connection_made(self, transport: asyncio.Transport) -> None:
        if self.attach(transport):
            self.service.roster.admit(self)

    def eof_received(self) -> bool:
        if self.state == CLOSING:
            return False
        self._half_closed = True
        self.renew_deadline()
        self.advance()
        return not self.service.has_tls  # TLS cannot stay half open.

    def connection_lost(self, error: Exception | None) -> None:
        self.service.roster.members.discard(self)
        self.end_exchange(CLOSING)

    def pause_writing(self) -> None:
        Inbound.pause_writing(self)
        self._unsent_bytes = self.transport.get_write_buffer_size()
        self.renew_deadline()

    def resume_writing(self) -> None:
        Inbound.resume_writing(self)
        self.renew_deadline()

    def advance(self) -> None:
        moved, steps = True, 0
        while moved and self.state != CLOSING:
            if steps == _STEPS_A_TURN:
                self.wake()
                self.throttle()
                return
            steps += 1
            try:
                moved = self._step()
            except BadMessage as error:
                self.keep_alive = False
                self.fail(error.status, str(error))
            except Exception:
                _log_failure(traceback.format_exc().rstrip())
                self.keep_alive = False
                self.fail(500)
        if self._half_closed and self._has_left():
            self.close()
        if self.state == CLOSING:
            self.at = len(self.received)
        self.throttle()

    def _step(self) -> bool:
        """Take one step. Tells whether there was one to take."""
        exchange = self.exchange
        if exchange is None:
            return self.has_input() and self._read_between_exchanges()
        if exchange.is_waiting():
            return False
        if self.state == FORWARDED or self.state == STREAMING:
            return self.relay(exchange)
        if self.state != DECIDING:
            self._write_withheld()
        elif exchange.take_decision():
            self.admit(exchange)
        else:
            self.reply(exchange, self.refusal(exchange))
        self.renew_deadline()
        return True

    def _read_between_exchanges(self) -> bool:
        data, start = self.received, self.at
        if self.body is not None:
            self.read_body(self.body)
        elif self.write_paused or self.transport.is_closing():
            return False
        elif data.startswith(b"\r\n", start):  # Old clients send an empty line after a body.
            self.at, self._searched_bytes = start + 2, 0
        else:
            self._may_send_more = True
            if not has_head(data, start, self._searched_bytes):
                self._searched_bytes = len(data) - start
                if self.state != READING_HEAD:
                    self.state = READING_HEAD
                    self.deadline = self.service.now + self.service.head_timeout_s
                return False
            self._searched_bytes = 0
            self._begin_exchange(data, start)
        return True

    def _begin_exchange(self, data: bytes, start: int) -> None:
        line, head = Line(), Head()
        line_end = line.read(data, start)
        try:
            self.at = head.read(line, data, start, line_end)
        except BadMessage:  # The method still says whether the answer may have a body.
            self.exchange = Exchange(self.service.guard, line, NO_HEAD, self.peer, self.batch)
            raise
        self.exchange = Exchange(self.service.guard, line, head, self.peer, self.batch)
        self.keep_alive = self._may_send_more = head.keep_alive
        if head.length > 0 or head.length == CHUNKED:
            self.body = body_of(head.length, send_chunks=True)
        self.renew_deadline()
        self.serve(self.exchange)

    def read_body(self, body: Body) -> bytes:
        """Consume what has come of the request's body. Gives what to pass on."""
        content, end = body.take(self.received, self.at)
        self._progress_bytes += end - self.at
        self.at = end
        if body.done:
            self.body = None
        if body.done or self._progress_bytes >= _LEAST_PROGRESS_BYTES:
            self._progress_bytes = 0
            self.renew_deadline()
        return content

    def _has_left(self) -> bool:
        """Whether a client that has stopped sending is owed nothing more."""
        if self.exchange is None:
            return not (self.write_paused and self.has_input())
        if self.state == FINISHING:
            return False
        if self.exchange.ends_with_its_client():
            return True
        return self.body is not None and not self.has_input()

    def connection_lines(self, exchange: Exchange) -> str:
        """What a response's head must say about this connection."""
        if self.service.draining:
            self.keep_alive = False
        if not self.keep_alive:
            return "\r\nConnection: close"
        return "\r\nConnection: keep-alive" if exchange.line.is_old else ""

    def reply(self, exchange: Exchange, reply: Reply) -> None:
        """Answer without the backend."""
        head = exchange.head
        can_drop_body = not head.expects_continue and 0 < head.length <= _MOST_DROPPED_BYTES
        if self.body is not None and not can_drop_body:
            self.keep_alive = False
        reply.headers = exchange.complete(reply.status, reply.headers, True)
        self.withhold(exchange, self.written(exchange, reply), FINISHING)

    def fail(self, status: int, detail: str = "") -> None:
        """Answer with an error. A response under way is cut short, so that the client knows."""
        if self.exchange is None and self.body is not None:  # This request has had its answer.
            self.close()
            return
        if self.exchange is None:
            self.exchange = Exchange(self.service.guard, NO_LINE, NO_HEAD, self.peer, self.batch)
        if not self.exchange.status:
            self.reply(self.exchange, self.exchange.error(status, detail))
            return
        if self.exchange.line.is_old:
            self.abort()
        self.close()

    def abort(self) -> None:
        # To an HTTP/1.0 client a clean close can mean a whole body; only a reset cannot.
        is_old = self.exchange is not None and self.exchange.line.is_old
        if is_old and not self.transport.is_closing():
            raw = self.transport.get_extra_info("socket")
            if raw is not None:
                raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.transport.abort()

    def withhold(self, exchange: Exchange, data: bytes, state: int) -> None:
        """Write once the charges are corrected, so that the client cannot ask again before."""
        self._withheld, self.state = data, state
        exchange.start_settling(self)

    def _write_withheld(self) -> None:
        self.write(self._withheld)
        self._withheld = b""
        if self.state == SETTLING:
            self.state = STREAMING
        elif self.keep_alive:
            self.end_exchange(IDLE)
        else:
            self.close()

    def end_exchange(self, state: int) -> None:
        exchange, self.exchange, self.state = self.exchange, None, state
        if exchange is not None:
            exchange.end()
            self.service.record(exchange)

    def close(self) -> None:
        """Send what is written, then close. Input is still read, or it would cause a reset."""
        if self.state == CLOSING:
            return
        self.end_exchange(CLOSING)
        transport = self.transport
        self._unsent_bytes = transport.get_write_buffer_size()
        self.renew_deadline()
        expects_input = self.body is not None or self._may_send_more
        if self._half_closed or not expects_input or transport.is_closing():
            transport.close()
        elif transport.can_write_eof():
            transport.write_eof()
        elif self.body is None:
            transport.close()

    def renew_deadline(self) -> None:
        """Something moved, so the wait for the next thing starts anew."""
        service = self.service
        if self.state == CLOSING:  # A TLS transport does not tell all that is unsent.
            wait_s = service.idle_timeout_s if self._unsent_bytes or service.has_tls else _LINGER_S
        elif self.write_paused:
            wait_s = service.idle_timeout_s
        elif self._half_closed:
            wait_s = _HALF_CLOSED_S
        else:
            wait_s = service.idle_timeout_s if self.exchange is None else service.upstream_timeout_s
        self.deadline = service.now + wait_s

    def tick(self) -> None:
        if self.service.draining:
            self._drain()
        if self.deadline < self.service.now:
            self._on_deadline()
            self.wake()

    def _on_deadline(self) -> None:
        state, unsent_bytes = self.state, self.transport.get_write_buffer_size()
        if unsent_bytes and (self.write_paused or state == CLOSING):
            if unsent_bytes == self._unsent_bytes:
                self.abort()
                return
            self._unsent_bytes = unsent_bytes
            self.renew_deadline()
        elif state == CLOSING:
            self.abort()
        elif self._half_closed or state in (NEW, IDLE):
            self.close()
            self.transport.close()
        elif self.exchange is None:
            self.keep_alive = False
            self.fail(408)
        elif state in (FORWARDED, STREAMING):
            self.on_silence(self.exchange)
        # The other states wait for the store, which has a timeout of its own.

    def _drain(self) -> None:
        """The worker is stopping. A request under way may finish, unless it never would."""
        if self.exchange is not None:
            if self.state == STREAMING and self.exchange.is_endless:
                self.close()
                self.wake()
        elif self.state != READING_HEAD and not self.transport.get_write_buffer_size():
            self.deadline = min(self.deadline, self.service.idle_grace_end())
