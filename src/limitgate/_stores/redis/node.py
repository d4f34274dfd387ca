"""One Redis server: a few connections, its clock, and a circuit breaker for outages.

Threads share a node without a lock, as a finalizer or a signal handler may come here at any time.
"""

import contextlib
import math
import socket
import threading
import weakref
from collections import deque
from typing import Any, Final

from limitgate._config.store_urls import Address
from limitgate._core.native import monotonic
from limitgate._stores.blocking import in_background, run_blocking
from limitgate._stores.redis import script
from limitgate._stores.redis.connection import BROKEN, Connection, ReplyError
from limitgate._stores.redis.dialer import REFUSED, Dialer, name_of
from limitgate._stores.redis.failures import failure_of
from limitgate._stores.remote import Failure, Steps, Wait

MOST_CONNECTIONS: Final = 4
# A handshake takes up to this many round trips: TCP, two for TLS, and the login.
_HANDSHAKE_TRIPS: Final = 4
# The watcher finds out sooner when a node is back. This is for when no watcher can run.
_RETRY_AFTER_S: Final = 5.0
_GROW_AFTER_FAILURE_S: Final = 1.0
# A connection that has been idle for longer is checked for having been closed.
_TRUSTED_FOR_S: Final = 0.002
# Load balancers and NAT gateways forget idle connections after some minutes, and tell nobody.
_LONGEST_IDLE_S: Final = 180.0
# With room for a clock that runs fast.
_SERVER_US_A_SECOND: Final = 1_001_000
# Replies to the probe which show that a server is of no use yet.
_NOT_SERVING: Final = ("LOADING", "BUSY", "ERR max number of clients")


class Node:
    def __init__(self, dialer: Dialer, address: Address | None, may_block: bool) -> None:
        """Without an address, this is whichever server Sentinel names.

        With `may_block`, whoever needs a connection opens it, and no thread is started.
        """
        self.name = name_of(address) if address else dialer.url.service
        self.address = address
        #: Why it is down, or `None` if it is up.
        self.failure: Failure | None = None
        self.answered_at = -math.inf
        self._dialer = dialer
        self._may_block = may_block
        self._retry_at = 0.0
        self._grow_at = 0.0
        #: Idle or lent. One that a closed event loop never gave back drops out.
        self._connections: weakref.WeakSet[Connection] = weakref.WeakSet()
        self._idle: deque[Connection] = deque()
        #: For each caller who waits for a connection, a socket that wakes it.
        self._waiting: deque[socket.socket] = deque()
        self._opening = threading.Lock()
        #: The server's time when ours was 0, erring late; 0 if unknown.
        self._clock_start_us = 0.0

    def time_at(self, our_time_s: float) -> int:
        """What the server's clock shows at a time that is to come, erring late; 0 if unknown."""
        start_us = self._clock_start_us
        return int(start_us + our_time_s * _SERVER_US_A_SECOND) if start_us else 0

    def note_time(self, now_us: int, asked_at: float) -> None:
        self._clock_start_us = now_us - asked_at * _SERVER_US_A_SECOND
        self.answered_at = asked_at

    def borrow(self) -> Connection | None:
        """An idle connection, if nobody is waiting for one. Raises `Failure` while it is down."""
        self._check_breaker()
        return None if self._waiting else self._reuse()

    def wait_to_borrow(self) -> Steps[Connection]:
        try:
            listener, bell = socket.socketpair()
        except OSError as error:  # The process has run out of descriptors.
            raise failure_of(self.name, error) from None
        with listener, bell:
            listener.setblocking(False)
            bell.setblocking(False)
            self._waiting.append(bell)
            try:
                return (yield from self._wait_for_connection(listener, bell))
            finally:
                self._waiting.remove(bell)
                self._wake_waiters()

    def give_back(self, connection: Connection) -> None:
        if connection.pool is not self._connections:
            connection.close()
        elif len(self._idle) >= MOST_CONNECTIONS:
            self.discard(connection)
        else:
            self._idle.append(connection)
            self._wake_waiters()

    def discard(self, connection: Connection) -> None:
        self._connections.discard(connection)
        connection.close()
        self._wake_waiters()

    def failed(self, error: Exception) -> Failure:
        """A connection that broke says little about the next. Silence costs a whole timeout."""
        if not isinstance(error, TimeoutError):
            return failure_of(self.name, error)
        # A Redis without TLS takes a handshake for half a command, and waits for the rest.
        may_lack_tls = self._dialer.url.tls and self.answered_at == -math.inf
        hint = ". The URL asks for TLS; check that this port has it" if may_lack_tls else ""
        failure = failure_of(self.name, f"{error}{hint}")
        self.mark_down(failure)
        return failure

    def ask(self, command: bytes) -> Steps[Any]:
        """For a command that changes nothing. Raises `Failure`."""
        connection = self.borrow() or (yield from self.wait_to_borrow())
        try:
            reply = yield from connection.ask(command, self._dialer.timeout_s)
        except BROKEN as error:
            self.discard(connection)
            raise self.failed(error) from None
        self.give_back(connection)
        self.answered_at = monotonic()
        return reply

    def open(self) -> None:
        """Add a connection, which shows that the server is up. This blocks."""
        asked_at = monotonic()
        try:
            self.address = self.address or self._dialer.find_primary()[0]
            connection, reply = self._dialer.open(self.address, script.PROBE)
            if str(reply).startswith("NOSCRIPT"):
                loading = connection.ask(script.PROBE_WITH_SOURCE, self._dialer.step_timeout_s)
                reply = run_blocking(loading)
            if isinstance(reply, ReplyError):
                # Some hosted servers refuse a script without keys, and run all others.
                if failure_of(self.name, reply).is_setup or str(reply).startswith(_NOT_SERVING):
                    raise reply
            elif script.is_reply(reply):
                self.note_time(script.time_of(reply), asked_at)
        except REFUSED as error:
            self._grow_at = monotonic() + _GROW_AFTER_FAILURE_S
            if not self._connections:
                self.mark_down(failure_of(self.name, error))
            return
        self.failure = None
        connection.pool = pool = self._connections
        pool.add(connection)
        self.give_back(connection)

    def mark_down(self, failure: Failure) -> None:
        self._retry_at = monotonic() + _RETRY_AFTER_S
        self.failure = failure
        self.drop_connections()

    def drop_connections(self) -> None:
        """Those that are lent are closed when they come back."""
        self._connections, self._idle = weakref.WeakSet(), deque()
        self._grow_at = 0.0
        self._wake_waiters()

    def _check_breaker(self) -> None:
        if (failure := self.failure) is not None and monotonic() < self._retry_at:
            raise Failure(str(failure), failure.is_setup)

    def _wait_for_connection(
        self, listener: socket.socket, bell: socket.socket
    ) -> Steps[Connection]:
        """Callers are served in order, by a new connection or by one that comes back.

        The wait is counted in separate timeouts, so a busy process gives the handshake a turn in
        each. After the first, no place or connection that a stopped event loop holds is waited for.
        """
        timeouts, answered_at, rung = 0, self.answered_at, Wait(listener)
        deadline = monotonic() + self._dialer.timeout_s
        while True:
            self._check_breaker()
            if timeouts or self._waiting[0] is bell:
                if (connection := self._reuse()) is not None:
                    return connection
                self._grow(beyond_bound=timeouts > 0)
            if monotonic() >= deadline:
                timeouts = timeouts + 1 if self.answered_at == answered_at else 1
                answered_at, deadline = self.answered_at, monotonic() + self._dialer.timeout_s
                if timeouts >= _HANDSHAKE_TRIPS:
                    raise self.failed(TimeoutError("it gave no connection in time"))
                continue
            yield rung.at_most(deadline - monotonic())
            with contextlib.suppress(BlockingIOError):
                listener.recv(4096)

    def _grow(self, beyond_bound: bool) -> None:
        count = len(self._connections)
        has_room = count < MOST_CONNECTIONS * (2 if beyond_bound else 1)
        if count and not (has_room and monotonic() >= self._grow_at):
            return
        if not self._opening.acquire(False):
            return
        if self._may_block or not in_background("connect", self._open_for_waiters):
            self._open_for_waiters()

    def _open_for_waiters(self) -> None:
        try:
            self.open()
        finally:
            self._opening.release()
        self._wake_waiters()

    def _wake_waiters(self) -> None:
        if self._waiting:
            for bell in self._waiting.copy():
                with contextlib.suppress(OSError):
                    bell.send(b"!")

    def _reuse(self) -> Connection | None:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return None
            idle_s = monotonic() - connection.active_at
            if idle_s < _TRUSTED_FOR_S or (idle_s < _LONGEST_IDLE_S and not connection.is_closed()):
                return connection
            self.discard(connection)
