"""When a client's connection ends, and how: its deadlines, half-closes, and a worker's drain."""

import asyncio
import socket
import struct

from limitgate._gate.http1.bodies import Body
from limitgate._gate.proxy.connection import (
    CLOSING,
    FINISHING,
    FORWARDED,
    IDLE,
    NEW,
    READING_BODY,
    READING_HEAD,
    STREAMING,
    Inbound,
)
from limitgate._gate.proxy.exchange import Exchange
from limitgate._gate.proxy.service import Service

_LINGER_S = 5.0
# A client that has stopped sending may be gone, or may be waiting for its response.
_HALF_CLOSED_S = 1.0


class TimedConnection(Inbound):
    def __init__(self, service: Service) -> None:
        self.service = service
        self.init_inbound(self.service.batch, self.service.now + self.service.head_timeout_s)
        #: The request in hand, from DECIDING to FINISHING.
        self.exchange: Exchange | None = None
        #: What is left of the request's body.
        self.body: Body | None = None
        self.keep_alive = False
        self.may_send_more = True
        self._half_closed = self._is_lost = False
        self._unsent_bytes = 0
        self.prepare()

    def prepare(self) -> None:
        """Set a subclass's fields. Compiled, a chain of `__init__` calls would be far slower."""
        raise NotImplementedError

    def fail(self, status: int, detail: str = "") -> None:
        raise NotImplementedError

    def on_upstream_timeout(self, exchange: Exchange) -> None:
        """The deadline has passed while FORWARDED or STREAMING."""
        raise NotImplementedError

    def connection_made(self, transport: asyncio.Transport) -> None:
        if self.attach(transport):
            self.service.connections.admit(self)

    def eof_received(self) -> bool:
        if self.state == CLOSING:
            return False
        self._half_closed = True
        self.renew_deadline()
        self.advance()
        return not self.service.has_tls  # TLS cannot stay half open.

    def connection_lost(self, error: Exception | None) -> None:
        self._half_closed = self._is_lost = True
        self.write_paused = False
        if not self._outlasts_client() or self not in self.service.connections.members:
            self._forget()

    def _outlasts_client(self) -> bool:
        """A slot is held until the backend answers, as most work on after a disconnect."""
        if self.exchange is None or self.state != FORWARDED or self.service.draining:
            return False
        return self.body is None and self.exchange.holds_slots()

    def _forget(self) -> None:
        self.service.connections.members.discard(self)
        self.end_exchange(CLOSING)

    def pause_writing(self) -> None:
        Inbound.pause_writing(self)
        self._unsent_bytes = self.transport.get_write_buffer_size()
        self.renew_deadline()

    def resume_writing(self) -> None:
        Inbound.resume_writing(self)
        self.renew_deadline()

    def has_left(self) -> bool:
        """Whether the client has stopped sending, and no response is still due to it."""
        if not self._half_closed:
            return False
        if self.exchange is None:
            return not (self.write_paused and self.has_input())
        if self.state == FINISHING or self._outlasts_client():
            return False
        if self.exchange.ends_with_its_client():
            return True
        return self.body is not None and not self.has_input()

    def abort(self) -> None:
        if self._is_lost:
            self._forget()
            return
        # To an HTTP/1.0 client a clean close can mean a whole body; only a reset cannot.
        is_http10 = self.exchange is not None and self.exchange.line.is_http10
        if is_http10 and not self.transport.is_closing():
            raw = self.transport.get_extra_info("socket")
            if raw is not None:
                raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.transport.abort()

    def end_exchange(self, state: int) -> None:
        exchange, self.exchange, self.state = self.exchange, None, state
        if exchange is not None:
            exchange.end()
            self.service.record(exchange)

    def close(self) -> None:
        """Send what is written, then close. Input is still read, or it would cause a reset."""
        if self._is_lost:
            self._forget()
        if self.state == CLOSING:
            return
        self.end_exchange(CLOSING)
        self.flush_last()
        transport = self.transport
        self._unsent_bytes = transport.get_write_buffer_size()
        self.renew_deadline()
        expects_input = self.body is not None or self.may_send_more
        if self._half_closed or not expects_input or transport.is_closing():
            transport.close()
        elif transport.can_write_eof():
            transport.write_eof()
        elif self.body is None:
            transport.close()

    def renew_deadline(self) -> None:
        """Restart the timeout, after any progress."""
        service = self.service
        if self.state == CLOSING:  # A TLS transport does not tell all that is unsent.
            wait_s = service.idle_timeout_s if self._unsent_bytes or service.has_tls else _LINGER_S
        elif self.write_paused:
            wait_s = service.idle_timeout_s
        elif self._half_closed and not self._outlasts_client():
            wait_s = _HALF_CLOSED_S
        else:
            wait_s = service.idle_timeout_s if self.exchange is None else service.upstream_timeout_s
        self.deadline = service.now + wait_s

    def tick(self) -> None:
        if self.service.draining:
            self._drain()
        if self.deadline < self.service.now:
            self._forget() if self._is_lost else self._on_deadline()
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
        elif self.exchange is None or state == READING_BODY:
            self.keep_alive = False
            self.fail(408)
        elif state in (FORWARDED, STREAMING):
            self.on_upstream_timeout(self.exchange)
        # The other states wait for the store, which has a timeout of its own.

    def _drain(self) -> None:
        """The worker is stopping. A request under way may finish, unless it never would."""
        if self.exchange is not None:
            if self.state == STREAMING and self.exchange.is_long_lived:
                self.close()
                self.wake()
        elif self.state != READING_HEAD and not self.transport.get_write_buffer_size():
            self.deadline = min(self.deadline, self.service.idle_grace_end())
