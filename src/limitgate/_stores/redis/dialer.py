"""Finding a server and logging in to it. All of this blocks, so requests leave it to a thread."""

import contextlib
import socket
import ssl
from typing import Any, Final

from limitgate._config.store_urls import Address, RedisUrl
from limitgate._core.errors import Fault, PolicyError
from limitgate._core.tls import client_context
from limitgate._stores.blocking import run_blocking
from limitgate._stores.redis.connection import BROKEN, Connection, ReplyError, pack_command

#: What dialling may raise.
REFUSED: Final = (*BROKEN, ReplyError)

# A slow handshake delays nobody who has a connection, so each of its steps may take this long.
_HANDSHAKE_STEP_S: Final = 2.0


def name_of(address: Address) -> str:
    return f"{address[0]}:{address[1]}" if address[1] else address[0]


class Dialer:
    def __init__(self, url: RedisUrl, timeout_s: float) -> None:
        self.url = url
        self._tls = _tls_context(url)
        self._sentinels = url.addresses
        self.set_timeout(timeout_s)

    def set_timeout(self, timeout_s: float) -> None:
        self.timeout_s = self.url.timeout_s or timeout_s
        self.step_timeout_s = self.url.connect_timeout_s or max(self.timeout_s, _HANDSHAKE_STEP_S)

    def open(self, address: Address, first_command: bytes) -> tuple[Connection, Any]:
        """A connection that is logged in as the URL says, and its reply to `first_command`."""
        login = self._login("")
        if self.url.db:
            login.append(pack_command(("SELECT", self.url.db)))
        return self._open(address, login, first_command)

    def find_primary(self, kept: Connection | None = None) -> tuple[Address, Connection]:
        """Ask the Sentinels in turn. Also gives the connection that answered, to pass as `kept`."""
        command = pack_command(("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.url.service))
        failure: Exception = ConnectionError("no Sentinel knows this service")
        to_ask: list[Address | Connection | None] = [kept, *self._sentinels]
        for sentinel in filter(None, to_ask):
            try:
                connection, found = self._ask_sentinel(sentinel, command)
            except REFUSED as error:
                failure = error
                continue
            if found:
                if isinstance(sentinel, tuple):
                    self._sentinels = list(dict.fromkeys([sentinel, *self._sentinels]))
                return (found[0].decode(), int(found[1])), connection
        raise failure

    def _ask_sentinel(self, at: Address | Connection, command: bytes) -> tuple[Connection, Any]:
        if isinstance(at, Connection):
            connection, reply = at, run_blocking(at.ask(command, self.step_timeout_s))
        else:
            connection, reply = self._open(at, self._login("sentinel_"), command)
            if isinstance(reply, ReplyError) and str(reply).startswith("NOAUTH"):
                # A Sentinel often has its primary's password.
                connection, reply = self._open(at, self._login(""), command)
        if isinstance(reply, ReplyError):
            raise reply
        return connection, reply

    def _connect(self, address: Address) -> Connection:
        """A hosted Cluster announces addresses, and has a certificate for the URL's host."""
        try:
            return _connect(address, self._tls, address[0], self.step_timeout_s)
        except ssl.SSLCertVerificationError:
            if address in self.url.addresses:
                raise
        return _connect(address, self._tls, self.url.addresses[0][0], self.step_timeout_s)

    def _login(self, prefix: str) -> list[bytes]:
        username = self.url.options.get(f"{prefix}username")
        password = self.url.options.get(f"{prefix}password", "")
        if username:
            return [pack_command(("AUTH", username, password))]
        return [pack_command(("AUTH", password))] if password else []

    def _open(self, address: Address, login: list[bytes], command: bytes) -> tuple[Connection, Any]:
        timeout_s = self.step_timeout_s
        with contextlib.ExitStack() as on_failure:
            connection = self._connect(address)
            on_failure.callback(connection.close)
            reply = run_blocking(connection.ask(b"".join([*login, command]), timeout_s))
            for _ in login:
                if isinstance(reply, ReplyError):
                    raise reply
                reply = run_blocking(connection.receive(timeout_s))
            on_failure.pop_all()
        return connection, reply


def _connect(
    address: Address, tls: ssl.SSLContext | None, name: str, timeout_s: float
) -> Connection:
    host, port = address
    with contextlib.ExitStack() as on_failure:
        if port:
            opened = on_failure.enter_context(socket.create_connection(address, timeout_s))
            opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        else:
            opened = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            opened.settimeout(timeout_s)
            opened.connect(host)
        connection = Connection(tls.wrap_socket(opened, server_hostname=name) if tls else opened)
        on_failure.pop_all()
    return connection


def _tls_context(url: RedisUrl) -> ssl.SSLContext | None:
    if not url.tls:
        return None
    options = url.options
    try:
        context = client_context(options.get("ssl_ca_certs"))
        if "ssl_certfile" in options:
            context.load_cert_chain(options["ssl_certfile"], options.get("ssl_keyfile"))
    except OSError as error:
        raise PolicyError([Fault("store", f"cannot load its certificates: {error}")]) from None
    context.check_hostname = url.checks_hostname
    if not url.checks_certificate:
        context.verify_mode = ssl.CERT_NONE
    return context
