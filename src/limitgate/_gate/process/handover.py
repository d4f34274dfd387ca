"""Replacing a running gate: its successor takes over the very sockets that it listens on.

No port ever closes, so no connection is refused, and none is lost from a queue. The two meet at a
socket in Linux's abstract namespace, which is as local as the ports are and leaves no file. Anyone
may connect to such a socket, so each checks that the other runs as the same user.
"""

import asyncio
import contextlib
import hashlib
import json
import os
import socket
import struct
import sys
from collections.abc import Callable

from limitgate._core.logs import log
from limitgate._gate.options import Address, StartError
from limitgate._gate.process.listening import Listeners, name_of

_TIMEOUT_S = 10.0
_MAX_SOCKETS, _MAX_BYTES = 8, 65_536
_CREDENTIALS = struct.Struct("iII")  # pid, uid, gid
_SERVING = b"serving"


class Handover:
    """Takes the sockets from a predecessor, and later gives them to a successor."""

    def __init__(self, path: str, listen: Address) -> None:
        """A gate replaces the one that has the same absolute `path` and listening address."""
        identity = os.fsencode(f"{os.geteuid()} {name_of(listen)} {path}")
        self._name = f"\0limitgate-{hashlib.sha256(identity).hexdigest()[:32]}"
        self._rendezvous: socket.socket | None = None
        #: The connection to the predecessor or to the successor, while that is starting.
        self._other: socket.socket | None = None
        is_possible = sys.platform == "linux" and listen.port != 0
        self.listeners = Listeners(self._inherit() if is_possible else {})

    def sockets(self) -> list[socket.socket]:
        """What a worker must close."""
        return [each for each in (self._rendezvous, self._other) if each is not None]

    def take_over(self, loop: asyncio.AbstractEventLoop, on_replaced: Callable[[], None]) -> None:
        """This gate is serving. Its predecessor may go, and a successor may come."""
        _notify_systemd(f"MAINPID={os.getpid()}\nREADY=1")
        if self._other is not None:
            log.info("Taking over from the gate with process id %d.", _peer(self._other)[0])
            with self._other, contextlib.suppress(OSError):
                self._other.send(_SERVING)
        self._other, self.listeners.shared = None, set()
        if self._rendezvous is not None:
            # A successor is told the id of the last process to call this.
            self._rendezvous.listen()
            self._rendezvous.setblocking(False)
            loop.add_reader(self._rendezvous, self._offer, self._rendezvous, on_replaced)

    def _inherit(self) -> dict[str, socket.socket]:
        other = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        other.settimeout(_TIMEOUT_S)
        if other.connect_ex(self._name) or _peer(other)[1] != os.geteuid():
            other.close()
            self._open_rendezvous()
            return {}
        try:
            names, fds, _, _ = socket.recv_fds(other, _MAX_BYTES, _MAX_SOCKETS)
        except OSError:
            fds = []
        if not fds:
            raise StartError(
                f"the gate with process id {_peer(other)[0]} did not hand over its sockets. "
                "Another gate may be replacing it: try again, or stop it first"
            )
        self._rendezvous, *listeners = [socket.socket(fileno=fd) for fd in fds]
        for fd in fds:
            os.set_inheritable(fd, False)
        self._other = other
        return dict(zip(json.loads(names), listeners, strict=True))

    def _open_rendezvous(self) -> None:
        rendezvous = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        try:
            rendezvous.bind(self._name)
            rendezvous.listen()
        except OSError as error:
            rendezvous.close()
            log.warning("No gate will be able to take over from this one: %s", error)
        else:
            self._rendezvous = rendezvous

    def _offer(self, rendezvous: socket.socket, on_replaced: Callable[[], None]) -> None:
        with contextlib.suppress(OSError), rendezvous.accept()[0] as other:
            if self._other is None and _peer(other)[1] == os.geteuid():
                offered = self.listeners.reachable()
                fds = [each.fileno() for each in (rendezvous, *offered.values())]
                socket.send_fds(other, [json.dumps(list(offered)).encode()], fds)
                self._other, self.listeners.shared = other.dup(), set(offered)
                loop = asyncio.get_running_loop()
                loop.add_reader(
                    self._other, self._finish_handover, rendezvous, self._other, on_replaced
                )

    def _finish_handover(
        self, rendezvous: socket.socket, other: socket.socket, on_replaced: Callable[[], None]
    ) -> None:
        loop, word, self._other = asyncio.get_running_loop(), b"", None
        loop.remove_reader(other)
        with other, contextlib.suppress(OSError):
            word = other.recv(len(_SERVING))
        if word != _SERVING:
            log.warning("A gate that was to replace this one has ended, so this one goes on.")
            self.listeners.shared = set()
            return
        loop.remove_reader(rendezvous)
        rendezvous.close()
        on_replaced()


def _peer(connection: socket.socket) -> tuple[int, ...]:
    option = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return _CREDENTIALS.unpack(option)


def _notify_systemd(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        address = "\0" + address[1:] if address.startswith("@") else address
        with (
            contextlib.suppress(OSError),
            socket.socket(type=socket.SOCK_DGRAM, family=socket.AF_UNIX) as sender,
        ):
            sender.sendto(state.encode(), address)
