"""The gate's listening sockets."""

import contextlib
import errno
import os
import socket
import stat

from limitgate._gate.options import Address, StartError

_BACKLOG = 4096


class Listeners:
    def __init__(self, inherited: dict[str, socket.socket]) -> None:
        """`inherited` has a predecessor's sockets, by `name_of` their addresses."""
        self._inherited = inherited
        self._sockets: dict[str, socket.socket] = {}
        #: For each Unix socket, by its name: its path, and when the file there was made.
        self._files: dict[str, tuple[str, int | None]] = {}
        #: The names of those that another gate also listens on. Their files must stay.
        self.shared = set(inherited)

    def open(self, address: Address, option: str, *, mode: int) -> socket.socket:
        """A socket that listens at `address`. `mode` is who may connect to a Unix socket."""
        name, is_unix = name_of(address), address.port is None
        try:
            listener = self._inherited.pop(name, None) or (
                _unix(address.host, mode) if is_unix else _tcp(address)
            )
        except OSError as error:
            code = error.errno or 0
            problem = os.strerror(code) if code > 0 else error.strerror or error
            raise StartError(f"cannot listen on {address}: {problem}; change {option}") from None
        listener.setblocking(False)
        self._sockets[f"{name} {option}" if address.port == 0 else name] = listener
        if is_unix:
            self._files[name] = address.host, _made_at(address.host)
        return listener

    def close_unwanted(self) -> None:
        """Close what was inherited for an address that this gate was not given."""
        while self._inherited:
            self._inherited.popitem()[1].close()

    def reachable(self) -> dict[str, socket.socket]:
        """The sockets that a client can still connect to, by name."""
        return {
            name: listener
            for name, listener in self._sockets.items()
            if listener.fileno() >= 0 and (name not in self._files or self._has_file(name))
        }

    def close(self) -> None:
        for listener in self._sockets.values():
            listener.close()
        for name, (path, _) in self._files.items():
            if name not in self.shared and self._has_file(name):
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(path)

    def _has_file(self, name: str) -> bool:
        """Another gate may have made a socket of its own at the path."""
        path, made_at = self._files[name]
        return _made_at(path) == made_at


def name_of(address: Address) -> str:
    return str(Address(os.path.abspath(address.host)) if address.port is None else address)


def address_of(listener: socket.socket) -> Address:
    name = listener.getsockname()
    return Address(name) if isinstance(name, str) else Address(*name[:2])


def _made_at(path: str) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return None


def _tcp(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    listener = socket.create_server(
        address, family=family, backlog=_BACKLOG, dualstack_ipv6=address.host == "::"
    )
    # Connections inherit this. It ends the tunnels and event streams of clients that vanished.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return listener


def _unix(path: str, mode: int) -> socket.socket:
    if os.path.exists(path) and stat.S_ISSOCK(os.stat(path).st_mode):
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(path) == errno.ECONNREFUSED:
                os.unlink(path)  # A killed gate left it.
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    os.chmod(path, mode)
    listener.listen(_BACKLOG)
    return listener
