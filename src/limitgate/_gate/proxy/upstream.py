"""A connection to a backend, and the address that it leads to."""

import asyncio
import contextlib
import fcntl
import os
import sys
import termios

from limitgate._gate.options import Address, Backend
from limitgate._gate.proxy.batch import Batch
from limitgate._gate.proxy.connection import Connection

_MAX_LAST_BYTES = 1 << 20
_MAX_KEPT_BYTES = 131_072


class Endpoint:
    """One address of a backend, as one worker knows it."""

    def __init__(self, backend: Backend, position: int, address: Address) -> None:
        self.backend = backend
        #: The backend's place among those that were given.
        self.position = position
        self.address = address
        #: Whether the backend's name still has this address.
        self.is_listed = True
        self.is_up = True
        #: Requests that it has failed since its last response.
        self.failures = 0
        #: How many of its latest responses were 502, 503 or 504, and the check that they set off.
        self.errors = 0
        self.check: asyncio.Future[None] | None = None
        self.in_flight = 0
        #: Its unused connections, oldest first.
        self.idle: list[Upstream] = []
        self.probe: Upstream | None = None
        self.probe_at = 0.0


class Upstream(Connection):
    """A connection to a backend. It moves bytes for one client at a time, which parses them."""

    def __init__(
        self, batch: Batch, endpoint: Endpoint, client: Connection | None, request: bytes
    ) -> None:
        self.init_connection(batch)
        self.endpoint = endpoint
        self.client = client
        #: What was sent of the request, to send it again. Empty once it is long, or is answered.
        self.request = request
        #: Whether it is certain that no byte of the request has reached the backend.
        self.is_undelivered = True
        self.write_paused = True  # Until it is connected.
        self.connecting: asyncio.Future[None] | None = None
        self.is_open = False
        self.is_reused = False
        self.idle_since = 0.0
        #: Once no more input can come: the status that an unanswered request gets.
        self.end_status = 0
        #: What ended the connection, unless the backend closed it in good order.
        self.fault = ""

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport, self.is_open, self.is_undelivered = transport, True, False
        if self.client is None:
            self.abort()
            return
        self.resume_writing()
        self.write(self.request)

    def reuse(self, client: Connection, request: bytes) -> None:
        self.client, self.request, self.is_reused = client, request, True
        self.write(request)

    def write_body(self, content: bytes) -> None:
        is_kept = 0 < len(self.request) <= _MAX_KEPT_BYTES - len(content)
        self.request = self.request + content if is_kept else b""
        self.write(content)

    def advance(self) -> None:
        if self.client is not None:
            self.client.advance()
        elif self.has_input():
            self.abort()

    def eof_received(self) -> bool:
        if self.request and not self.has_input():
            self.is_undelivered = self._unacknowledged_bytes() == len(self.request)
        return False

    def _unacknowledged_bytes(self) -> int:
        """TCP's close acknowledges all that came before it. So the rest came too late to be read.

        Only Linux tells this. A reset proves nothing: it may follow a request that was carried out.
        """
        raw = self.transport.get_extra_info("socket")
        is_plain_tcp = self.raw_transport is None and self.endpoint.address.port is not None
        if raw is not None and is_plain_tcp:
            with contextlib.suppress(OSError):
                count = fcntl.ioctl(raw.fileno(), termios.TIOCOUTQ, bytes(4))
                return int.from_bytes(count, sys.byteorder)
        return 0

    def connection_lost(self, error: Exception | None) -> None:
        if error is not None and self.is_open and self.raw_transport is None:
            self._read_early_response()
        self.end(502, f"the connection ended early: {error}" if error else "")

    def _read_early_response(self) -> None:
        """A backend that answers an upload early and closes makes our write fail before we read."""
        if (raw := self.transport.get_extra_info("socket")) is not None:
            with contextlib.suppress(OSError):
                self.received += os.read(raw.fileno(), _MAX_LAST_BYTES)

    def end(self, status: int, fault: str) -> None:
        self.is_open, self.write_paused = False, True
        self.end_status, self.fault = status, fault
        self.wake()

    def is_reusable(self) -> bool:
        return self.is_open and not self.has_input() and not self.transport.is_closing()

    def close(self) -> None:
        """Send what is written, unless the backend has stopped reading, and close."""
        if self.write_paused:
            self.abort()
            return
        self.client = None
        self.flush_last()
        self.transport.close()

    def abort(self) -> None:
        """Close at once, as the response is no longer wanted or the connection is no longer fit."""
        self.client = None
        if self.is_open:
            self.transport.abort()
        elif self.connecting is not None:
            self.connecting.cancel()
