"""One open connection, which is used without blocking."""

import contextlib
import socket
import ssl
import weakref
from collections.abc import Callable
from typing import Any, Final

import hiredis

from limitgate._core.native import monotonic
from limitgate._stores.remote import Steps, Wait

pack_command: Callable[[tuple[bytes | str | int, ...]], bytes] = hiredis.pack_command  # type: ignore[assignment]

ReplyError = hiredis.ReplyError
#: What using a connection may raise.
BROKEN: Final = (OSError, hiredis.ProtocolError)

_WOULD_BLOCK: Final = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_READ_BYTES: Final = 65_536


class Connection:
    """Its timeouts are for silence. It reads before it gives up, so a busy caller causes none."""

    def __init__(self, opened: socket.socket) -> None:
        opened.setblocking(False)
        self._socket = opened
        #: This sends nothing while another process has the socket, so a forked child may call it.
        self.close = weakref.finalize(self, _close, opened)
        self.close.atexit = False
        self._readable, self._writable = Wait(opened), Wait(opened, to_write=True)
        self._reader = hiredis.Reader()
        self._unsent = bytearray()
        self._received: Any = bytearray(_READ_BYTES)
        self._is_waiting = False
        #: When bytes last went either way.
        self.active_at = monotonic()
        #: The set of its server's connections that it was added to.
        self.pool: object = None

    def write(self, data: bytes) -> None:
        """What the socket does not take at once is sent while a reply is awaited."""
        if self._unsent:
            self._unsent += data
            self._flush()
        elif (sent := self._send_some(data)) < len(data):
            self._unsent += data[sent:]
        self.active_at = monotonic()

    def reply_or_wait(self, timeout_s: float) -> Any:
        """The next reply, or a `Wait` after which to ask again. An error is given, not raised."""
        if self._is_waiting:
            self._is_waiting = False
            if self._flush() if self._unsent else self._read():
                self.active_at = monotonic()
            elif monotonic() >= self.active_at + timeout_s:
                raise TimeoutError(f"it did not answer within {timeout_s:g} s")
        if (reply := self._reader.gets()) is not False:
            return reply
        self._is_waiting = True
        wait = self._writable if self._unsent else self._readable
        return wait.at_most(self.active_at + timeout_s - monotonic())

    def receive(self, timeout_s: float) -> Steps[Any]:
        while isinstance(reply := self.reply_or_wait(timeout_s), Wait):
            yield reply
        return reply

    def ask(self, command: bytes, timeout_s: float) -> Steps[Any]:
        self.write(command)
        return (yield from self.receive(timeout_s))

    def is_closed(self) -> bool:
        """For an idle connection, on which nothing should arrive."""
        try:
            self._socket.recv(1)
        except OSError as error:
            return not isinstance(error, _WOULD_BLOCK)
        return True

    def _flush(self) -> bool:
        sent = self._send_some(self._unsent)
        del self._unsent[:sent]
        return sent > 0

    def _send_some(self, data: bytes | bytearray) -> int:
        try:
            return self._socket.send(data)
        except _WOULD_BLOCK:
            return 0

    def _read(self) -> bool:
        try:
            size = self._socket.recv_into(self._received)
        except _WOULD_BLOCK:
            return False
        if not size:
            raise ConnectionError("it closed the connection")
        self._reader.feed(self._received, 0, size)
        return True


def _close(opened: socket.socket) -> None:
    with contextlib.suppress(OSError):
        opened.close()
