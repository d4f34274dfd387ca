"""What can come before HTTP on a connection: a PROXY header, and then a TLS handshake."""

import asyncio
import contextlib
from typing import Any

from limitgate._core.logs import Notice
from limitgate._gate.http1.proxy_protocol import read_header
from limitgate._gate.http1.scanning import BadMessage
from limitgate._gate.proxy.client import ClientConnection
from limitgate._gate.proxy.connection import Inbound
from limitgate._gate.proxy.service import Service
from limitgate._gate.watched_files import Certificate

_log_refused = Notice("Under --proxy-protocol, a connection from %s was closed: %s.", every_s=60)


class Handshake(Inbound):
    """Counts as an open connection, with a deadline, until a `ClientConnection` takes over."""

    def __init__(self, service: Service, kind: type[ClientConnection]) -> None:
        self.init_inbound(service.batch, service.now + service.options.head_timeout_s)
        self._service = service
        self._kind = kind
        self._awaits_header = service.options.proxy_protocol
        self._handshake: asyncio.Future[None] | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:
        if not self.attach(transport):
            return
        if self._awaits_header and not self._service.guard.plan().clients.trusts(self.peer):
            self._refuse("it is not in trusted_proxies")
        else:
            self._service.connections.admit(self)

    def data_received(self, data: bytes) -> None:
        self.received += data
        if self._awaits_header:
            try:
                length, source = read_header(self.received)
            except BadMessage as error:
                return self._refuse(str(error))
            if not length:
                return
            self._awaits_header, self.received = False, self.received[length:]
            if source:
                self.set_peer(source)
        certificate = self._service.options.tls
        if certificate is None:
            self._hand_over(self.transport)
        elif self.received and self._handshake is None:
            loop = asyncio.get_running_loop()
            self._handshake = loop.create_task(self._secure(certificate))
            # The task's first step schedules the TLS protocol's start. This comes right after
            # that start, and before the loop reads again.
            loop.call_soon(loop.call_soon, self._replay_hello)

    def eof_received(self) -> bool:
        return False

    def connection_lost(self, error: Exception | None) -> None:
        self._service.connections.members.discard(self)

    def tick(self) -> None:
        if self.deadline < self._service.now:
            self.abort()
        elif self._service.draining and not self.received and self._handshake is None:
            self.deadline = min(self.deadline, self._service.idle_grace_end())

    def _refuse(self, problem: str) -> None:
        _log_refused(self.peer or '"unix"', problem)
        self.abort()

    async def _secure(self, certificate: Certificate) -> None:
        with contextlib.suppress(OSError):  # The supervisor logs that, once for all workers.
            certificate.refresh()
        options, secured = self._service.options, None
        protocol: Any = self
        with contextlib.suppress(OSError):
            if not self.transport.is_closing():
                secured = await asyncio.get_running_loop().start_tls(
                    self.transport,
                    protocol,
                    certificate.context,
                    server_side=True,
                    ssl_handshake_timeout=options.head_timeout_s,
                    ssl_shutdown_timeout=options.idle_timeout_s,
                )
        self._handshake = None
        if secured is None or self.transport.is_closing():
            self._service.connections.members.discard(self)
            self.abort()
        else:
            self._hand_over(secured)

    def _replay_hello(self) -> None:
        """Give the TLS protocol the bytes that were read before it took over."""
        hello, self.received = self.received, b""
        tls: Any = self.transport.get_protocol()
        while hello and not self.transport.is_closing():
            buffer = memoryview(tls.get_buffer(len(hello))).cast("B")
            size = min(len(buffer), len(hello))
            buffer[:size], hello = hello[:size], hello[size:]
            tls.buffer_updated(size)

    def _hand_over(self, transport: asyncio.Transport) -> None:
        successor: Any = self._kind(self._service)
        successor.transport, successor.peer = transport, self.peer
        transport.set_protocol(successor)
        self._service.connections.members.discard(self)
        self._service.connections.members.add(successor)
        if self.received:
            successor.data_received(self.received)
