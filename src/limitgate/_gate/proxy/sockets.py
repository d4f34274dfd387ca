"""A transport for plain sockets, on one epoll set that the event loop watches.

The loop's own transport takes longer to make and to close than a request takes to serve. This one
has the methods of an asyncio transport that a connection uses, and behaves as they do.
"""

import functools
import select
import socket
from socket import SocketType
from typing import Any, Final

from limitgate._core.logs import log
from limitgate._gate.proxy.batch import Batch, Job

HAS_EPOLL: Final = hasattr(select, "epoll")

# These have the same values for epoll.
_IN: Final = select.POLLIN
_OUT: Final = select.POLLOUT
_FAILED: Final = select.POLLERR | select.POLLHUP
_STREAM, _WRITING = int(socket.SOCK_STREAM), socket.SHUT_WR
# An accepted socket blocks. A flag on each call saves the system call that would change that.
_AT_ONCE: Final = int(socket.MSG_DONTWAIT)
# The kernel keeps these bytes back, and sends the end of the stream in the same packet.
_BEFORE_EOF: Final = _AT_ONCE | int(getattr(socket, "MSG_MORE", 0))
# The C library takes a larger buffer from the kernel each time.
_READ_BYTES: Final = 120_000
_HIGH_WATER_BYTES: Final = 65_536
_LOW_WATER_BYTES: Final = 16_384


class Poller:
    """Does a batch's reads, and then runs it."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.transports: dict[int, SocketTransport] = {}
        self.epoll = select.epoll()
        batch.loop.add_reader(self.epoll.fileno(), self._poll)

    def adopt(self, fd: int, peer: Any, protocol: Any) -> None:
        """Take over a connected socket, and give its transport to a protocol."""
        transport = self.transports[fd] = SocketTransport()
        transport.open(self, fd, peer, protocol)
        try:
            transport.watch()
            protocol.connection_made(transport)
        except Exception as error:
            transport.fail(error)

    def _poll(self) -> None:
        ready = self.epoll.poll(0)
        self.batch.begin()
        for fd, events in ready:
            transport = self.transports[fd]
            try:
                transport.handle(events)
            except Exception as error:
                transport.fail(error)
        self.batch.run()


#: Gives a batch's one poller.
poller_of: Final = functools.cache(Poller)


class SocketTransport(Job):
    """It closes in a batch's last phase, so its protocol never hears of that inside a call."""

    def open(self, poller: Poller, fd: int, peer: Any, protocol: Any) -> None:
        self._poller = poller
        self._fd = fd
        self._socket = SocketType(-1, _STREAM, 0, fd)
        self._peer = peer
        self._protocol = protocol
        self._error: Exception | None = None
        self._flags = _AT_ONCE
        self._unsent = bytearray()
        #: The events that the epoll set reports for it.
        self._watched = 0
        #: Whether reading is paused, and whether the peer has stopped sending.
        self._is_paused = self._has_eof = False
        #: Whether the protocol was told to pause, and whether the stream's end is yet to be sent.
        self._is_throttling = self._is_eof_pending = False
        self._is_closing = self._has_ended = False

    def get_extra_info(self, name: str) -> Any:
        return self._peer if name == "peername" else self._socket if name == "socket" else None

    def set_protocol(self, protocol: Any) -> None:
        self._protocol = protocol

    def is_closing(self) -> bool:
        return self._is_closing

    def get_write_buffer_size(self) -> int:
        return len(self._unsent)

    def pause_reading(self) -> None:
        self._is_paused = True
        self.watch()

    def resume_reading(self) -> None:
        self._is_paused = False
        self.watch()

    def write(self, data: bytes) -> None:
        if self._is_closing:
            return
        sent = 0 if self._unsent else self._send(data)
        if sent < len(data) and not self._has_ended:
            self._unsent += memoryview(data)[sent:]
            self.watch()
            if len(self._unsent) > _HIGH_WATER_BYTES and not self._is_throttling:
                self._is_throttling = True
                self._protocol.pause_writing()

    def expect_eof(self) -> None:
        """The next write is the last, and `write_eof` or `close` follows it.

        Even `close` then shuts down first. With input unread, it would drop what is kept back.
        """
        self._flags, self._is_eof_pending = _BEFORE_EOF, True

    def can_write_eof(self) -> bool:
        return True

    def write_eof(self) -> None:
        self._is_eof_pending = True
        self._poller.batch.flush_soon(self)

    def close(self) -> None:
        self._is_closing = True
        self._poller.batch.flush_soon(self)

    def abort(self) -> None:
        self._end(None)

    def fail(self, error: Exception) -> None:
        log.error("A connection failed, and is closed.", exc_info=error)
        self._end(error)

    def handle(self, events: int) -> None:
        if events & (_IN | _FAILED) and self._reads():
            self._receive()
        if events & (_OUT | _FAILED) and self._unsent:
            self._send_unsent()

    def flush(self) -> None:
        if self._unsent:
            self.watch()
            return
        if self._is_eof_pending and not self._has_ended:
            self._send_eof()
        if self._is_closing and self._protocol is not None:
            self._finish()

    def watch(self) -> None:
        """A socket that waits for nothing leaves the set, which would report a hang-up forever."""
        events = (_IN if self._reads() else 0) | (_OUT if self._unsent else 0)
        if events == self._watched or self._has_ended:
            return
        if not events:
            self._poller.epoll.unregister(self._fd)
        elif self._watched:
            self._poller.epoll.modify(self._fd, events)
        else:
            self._poller.epoll.register(self._fd, events)
        self._watched = events

    def _reads(self) -> bool:
        return not (self._is_paused or self._has_eof or self._is_closing)

    def _receive(self) -> None:
        try:
            data = self._socket.recv(_READ_BYTES, _AT_ONCE)
        except OSError as error:
            self._on_error(error)
            return
        if data:
            self._protocol.data_received(data)
            return
        self._has_eof = True
        if self._protocol.eof_received():
            self.watch()
        else:
            self.close()

    def _send(self, data: bytes | bytearray) -> int:
        try:
            return self._socket.send(data, self._flags)
        except OSError as error:
            self._on_error(error)
            return 0

    def _send_unsent(self) -> None:
        sent = self._send(self._unsent)
        del self._unsent[:sent]
        self.watch()
        if self._is_closing or self._is_eof_pending:
            self._poller.batch.flush_soon(self)
        if self._is_throttling and len(self._unsent) <= _LOW_WATER_BYTES and not self._has_ended:
            self._is_throttling = False
            self._protocol.resume_writing()

    def _send_eof(self) -> None:
        self._is_eof_pending = False
        try:
            self._socket.shutdown(_WRITING)
        except OSError as error:
            self._end(error)

    def _on_error(self, error: OSError) -> None:
        if not isinstance(error, BlockingIOError):
            self._end(error)

    def _end(self, error: Exception | None) -> None:
        if not self._has_ended:
            self._has_ended = self._is_closing = True
            self._error = error and error.with_traceback(None)
            self._unsent = bytearray()
            self._poller.batch.flush_soon(self)

    def _finish(self) -> None:
        protocol, self._protocol, self._has_ended = self._protocol, None, True
        try:
            protocol.connection_lost(self._error)
        finally:
            del self._poller.transports[self._fd]
            self._socket.close()  # That also takes it out of the epoll set.
