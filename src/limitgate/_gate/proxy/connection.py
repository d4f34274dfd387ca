"""What the connections to clients and to the backend have in common.

An event only records what happened. `advance` then consumes as much input as has somewhere to go,
and reading stops while much is left. That one rule gives back-pressure for uploads, downloads and
pipelined requests, and lets input wait for a decision that is still on its way.
"""

import asyncio
from typing import Final

from limitgate._gate.http1.scanning import MAX_HEAD_BYTES
from limitgate._gate.proxy.batch import Batch, Job
from limitgate._gate.proxy.sockets import SocketTransport

_MAX_UNREAD_BYTES = MAX_HEAD_BYTES + len(b"\r\n\r\n")

# The states of a connection that the gate has accepted.
NEW: Final = 0  # No request has begun yet.
IDLE: Final = 1  # The last response has ended. What is left of its request's body is dropped.
READING_HEAD: Final = 2  # A part of a request's head has come.
DECIDING: Final = 3  # The store is deciding.
FORWARDED: Final = 4  # The backend has the request, and has not answered.
SETTLING: Final = 5  # The response's start is withheld until the store has corrected the charges.
STREAMING: Final = 6  # The response's body is passing through.
FINISHING: Final = 7  # The response's end is withheld until the store has corrected the charges.
CLOSING: Final = 8  # Nothing more is written, and input is dropped.
READING_BODY: Final = 9  # A policy needs the body before anything can be decided.


class Connection(Job):
    """An asyncio protocol by its methods alone, since a compiled class cannot inherit from one."""

    transport: asyncio.Transport

    def init_connection(self, batch: Batch) -> None:
        """Each subclass's constructor calls this."""
        self.batch, self.is_due = batch, False
        #: The transport under TLS. A paused TLS transport of uvloop loses data at the peer's close.
        self.raw_transport: asyncio.Transport | None = None
        #: Input, which is consumed up to the index `at`.
        self.received = b""
        self.at = 0
        self.write_paused = False
        self._read_paused = False
        self._held = b""

    def on_done(self, future: object) -> None:
        """A callback for a future that the connection waits for."""
        self.wake()

    def wake(self) -> None:
        """Advance in the next batch."""
        self.batch.advance_soon(self)

    def abort(self) -> None:
        self.transport.abort()

    def data_received(self, data: bytes) -> None:
        is_first = not self.has_input()
        self.received, self.at = data if is_first else self.received[self.at :] + data, 0
        if is_first:
            self.wake()
        else:  # One turn of the loop can read megabytes, which must not pile up.
            self.advance()

    def has_input(self) -> bool:
        return self.at < len(self.received)

    def throttle(self) -> None:
        """Read on only if little input is left."""
        # A few bytes must not keep a large read alive.
        if self.at and 2 * self.at >= len(self.received):
            self.received, self.at = self.received[self.at :] if self.has_input() else b"", 0
        paused = len(self.received) - self.at > _MAX_UNREAD_BYTES
        if paused != self._read_paused and not self.transport.is_closing():
            self._read_paused = paused
            source = self.raw_transport or self.transport
            if paused:
                source.pause_reading()
            else:
                source.resume_reading()

    def pause_writing(self) -> None:
        self.write_paused = True

    def resume_writing(self) -> None:
        self.write_paused = False
        self.wake()

    def write(self, data: bytes) -> None:
        """Only a connection's first write in a batch is held, so that little can pile up here."""
        if self._held or not self.batch.in_logic:
            self._held += data
            self.flush()
        else:
            self._held = data
            self.batch.flush_soon(self)

    def flush(self) -> None:
        data, self._held = self._held, b""
        if data and not self.transport.is_closing():
            self.transport.write(data)

    def flush_last(self) -> None:
        """`flush`, when nothing more will be written."""
        if self._held and isinstance(self.transport, SocketTransport):
            self.transport.expect_eof()
        self.flush()


class Inbound(Connection):
    """A connection that the gate has accepted."""

    def init_inbound(self, batch: Batch, deadline: float) -> None:
        """Each subclass's constructor calls this, in place of `init_connection`."""
        self.init_connection(batch)
        self.state = NEW
        #: The address at the other end, or the one that the PROXY protocol named. "" if none.
        self.peer = ""
        self.deadline = deadline

    def attach(self, transport: asyncio.Transport) -> bool:
        """Tells whether the peer is still there. One that has gone must not pass for "unix"."""
        self.transport = transport
        address = transport.get_extra_info("peername")
        if address is None:
            transport.abort()
        elif isinstance(address, tuple):
            self.set_peer(address[0])
        return address is not None

    def set_peer(self, address: str) -> None:
        self.peer = address.removeprefix("::ffff:")

    def tick(self) -> None:
        """Act on the time that has passed."""
        raise NotImplementedError

    def is_idle(self) -> bool:
        """Whether it has had its answers, so that closing it fails no request."""
        if self.state != IDLE and self.state != CLOSING:
            return False
        return not self.has_input() and not self.transport.get_write_buffer_size()

    def is_busy(self) -> bool:
        """Whether a whole request has come whose answer is not yet sent."""
        return not (self.state == NEW or self.state == READING_HEAD or self.is_idle())
