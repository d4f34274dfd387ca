"""How the gate is run: its addresses and timeouts."""

import functools
import ipaddress
import ssl
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlsplit

from limitgate._core.tls import client_context
from limitgate._gate.watched_files import Certificate


class StartError(Exception):
    """The gate cannot start. The message names the cause and the remedy."""


@functools.lru_cache(256)  # Forward auth asks this of its proxy for every request.
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _checked(host: str) -> str:
    try:
        host.encode("idna")
    except UnicodeError:
        raise ValueError(f"{host!r} is not a host name: a part is empty or too long") from None
    return host


class Address(NamedTuple):
    """A host and a port, or the path of a Unix socket and no port."""

    host: str
    port: int | None = None

    @classmethod
    def read(cls, text: str) -> "Address":
        if text.startswith("unix:") and (path := text.removeprefix("unix:").removeprefix("//")):
            return cls(path)
        host, _, port = text.rpartition(":")
        if not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) <= 65535):
            raise ValueError(f"{text!r} is not an address; write 127.0.0.1:8080 or unix:/path")
        return cls(_checked(host.strip("[]") or "127.0.0.1"), int(port))

    def __str__(self) -> str:
        if self.port is None:
            return f"unix:{self.host}"
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Backend(NamedTuple):
    address: Address
    tls: ssl.SSLContext | None = None

    @classmethod
    def read(cls, url: str, ca_file: str | None = None) -> "Backend":
        if url.startswith("unix:"):
            return cls(Address.read(url))
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("write http://HOST:PORT, https://HOST:PORT or unix:/path")
        if parts.path.strip("/") or parts.query or parts.username or parts.password:
            raise ValueError("requests are passed on unchanged, so give only scheme, host and port")
        host = _checked(parts.hostname)
        if parts.scheme == "http":
            return cls(Address(host, parts.port or 80))
        return cls(Address(host, parts.port or 443), client_context(ca_file))

    def __str__(self) -> str:
        scheme = "" if self.address.port is None else "https://" if self.tls else "http://"
        return f"{scheme}{self.address}"


@dataclass(frozen=True, slots=True)
class Options:
    #: Without any, the gate only decides, for another proxy.
    backends: tuple[Backend, ...] = ()
    #: The Host header that backends get, if not the client's.
    upstream_host: str | None = None
    listen: Address = Address("127.0.0.1", 8080)  # noqa: RUF009 - immutable
    admin: Address | None = Address("127.0.0.1", 8081)  # noqa: RUF009
    monitor: Address | None = None
    workers: int = 1
    #: For each worker.
    max_connections: int = 256
    proxy_protocol: bool = False
    watch: bool = False
    tls: Certificate | None = None
    #: A path, or a descriptor.
    access_log: str | int | None = None
    refuse_status: int = 429
    head_timeout_s: float = 10
    idle_timeout_s: float = 75
    upstream_timeout_s: float = 60
    drain_delay_s: float = 0
    drain_timeout_s: float = 30
