"""Accepting connections in a worker.

libuv would accept one in each turn of the loop. Here several are, so that new connections share
their turns as requests do.
"""

import asyncio
import contextlib
import functools
import socket
from typing import Any

from limitgate._core.logs import Notice
from limitgate._gate.proxy.forward_auth import ForwardAuthConnection
from limitgate._gate.proxy.handshake import Handshake
from limitgate._gate.proxy.relay import ProxyConnection
from limitgate._gate.proxy.service import Service
from limitgate._gate.proxy.sockets import HAS_EPOLL, poller_of

_MAX_ACCEPTS_PER_TURN = 16
_PAUSE_S = 0.1
_log_failure = Notice("Cannot accept a connection: %s", every_s=60)


class Acceptor:
    def __init__(self, service: Service, listener: socket.socket) -> None:
        self._loop = asyncio.get_running_loop()
        self._listener: Any = listener
        self._tasks: set[asyncio.Task[None]] = set()
        if listener.family != socket.AF_UNIX:  # Connections inherit this.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        options = service.options
        kind = ProxyConnection if options.backends else ForwardAuthConnection
        self._connect: Any = functools.partial(kind, service)
        if options.tls or options.proxy_protocol:
            self._connect = functools.partial(Handshake, service, kind)
        # TLS needs the loop's own transport under it.
        self._adopt = (
            poller_of(service.batch).adopt if HAS_EPOLL and not options.tls else self._hand_over
        )

    def start(self) -> None:
        if self._listener.fileno() >= 0:
            self._loop.add_reader(self._listener.fileno(), self._accept)

    def close(self) -> None:
        self._loop.remove_reader(self._listener.fileno())
        self._listener.close()

    def _accept(self) -> None:
        for _ in range(_MAX_ACCEPTS_PER_TURN):
            try:
                # `accept` wraps this, and then spends four times as long on a socket object.
                fd, peer = self._listener._accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:  # Descriptors or memory have run out. The backlog waits.
                _log_failure(error)
                self._loop.remove_reader(self._listener.fileno())
                self._loop.call_later(_PAUSE_S, self.start)
                return
            self._adopt(fd, peer or "", self._connect())

    def _hand_over(self, fd: int, peer: Any, protocol: Any) -> None:
        task = self._loop.create_task(self._make_transport(socket.socket(fileno=fd), protocol))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _make_transport(self, accepted: socket.socket, protocol: Any) -> None:
        with contextlib.suppress(OSError):
            await self._loop.connect_accepted_socket(lambda: protocol, accepted)
