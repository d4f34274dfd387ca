"""Kinds of value that describe requests: methods, keys, statuses, networks and origins."""

import difflib
import re
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import NamedTuple

from limitgate._config.form import kind
from limitgate._config.patterns import HOST
from limitgate._config.quoting import shown
from limitgate._config.values import text
from limitgate._core.errors import PolicyError

Network = IPv4Network | IPv6Network

COMMON_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
#: The status that nginx logs for a client that left before its response.
CLIENT_LEFT = 499
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")


@kind(type="string", examples=list(COMMON_METHODS))
def method(value: object) -> str:
    read = text(value, "POST").upper()
    if not re.fullmatch(r"[A-Z][A-Z_-]{1,30}", read) or read in ("ALL", "ANY"):
        raise PolicyError(
            f'{shown(value)} is not a method; write a list such as ["GET", "POST"], '
            "or leave the field out to match all"
        )
    close = difflib.get_close_matches(read, COMMON_METHODS, 1, cutoff=0.75)
    if close and close[0] != read:
        raise PolicyError(f"{shown(value)} is not a method; did you mean {shown(close[0])}?")
    return read


@kind(type="string")
def header_name(value: object) -> str:
    read = text(value, "X-API-Key")
    if not _TOKEN.fullmatch(read):
        raise PolicyError(f'{shown(value)} is not a header name; write one such as "X-API-Key"')
    if read.startswith("HTTP_"):
        meant = shown(read.removeprefix("HTTP_").replace("_", "-").title())
        raise PolicyError(f"{shown(value)} is WSGI's name for a header; write {meant}")
    return read.lower()


class Source(NamedTuple):
    """Where a request holds a value."""

    kind: str
    name: str = ""

    def __str__(self) -> str:
        return f"{self.kind}:{self.name}" if self.name else self.kind


def source(value: object, plain: tuple[str, ...], named: tuple[str, ...]) -> Source:
    written = text(str(value) if isinstance(value, Source) else value, "ip")
    where, colon, name = (part.strip() for part in written.partition(":"))
    where = where.lower()
    if where in plain and not colon:
        return Source(where)
    if where in named and name:
        return Source(where, header_name.read(name) if where == "header" else name)
    if "param" in named and (braced := re.fullmatch(r"\{(\w+)\}", written)):
        meant = shown(f"param:{braced[1]}")
        raise PolicyError(f"{shown(value)} is not a key; for that part of the path, write {meant}")
    choices = ", ".join([*plain, *(f"{each}:NAME" for each in named)])
    raise PolicyError(f"{shown(value)} is not a key; use one of {choices}")


_PLAIN_KEYS = ("ip", "path", "host", "method", "global", "manual")
#: The sources that are written with a name, as in "header:NAME".
NAMED_SOURCES = ("header", "arg", "cookie", "param", "claim", "body")


@kind(
    type="string",
    pattern=f"^({'|'.join(_PLAIN_KEYS)}|({'|'.join(NAMED_SOURCES)}):.+)$",
    examples=[*_PLAIN_KEYS, "header:X-API-Key", "arg:key", "cookie:id", "param:org", "claim:sub"],
)
def key_part(value: object) -> Source:
    return source(value, _PLAIN_KEYS, NAMED_SOURCES)


@kind(anyOf=[{"type": "integer"}, {"type": "string", "pattern": "^[1-5]([0-9]{2}|xx)$"}])
def statuses(value: object) -> range:
    if isinstance(value, range) and value.step == 1 and 100 <= value.start < value.stop <= 600:
        return value
    match = isinstance(value, int | str) and re.fullmatch(
        r"([1-5])([0-9]{2}|xx)", str(value).strip().lower()
    )
    if not match:
        raise PolicyError(f'{shown(value)} is not a status; write one such as 401 or "5xx"')
    return range(int(match[0].replace("x", "0")), int(match[0].replace("x", "9")) + 1)


@kind(type="string", examples=["10.0.0.0/8"])
def network(value: object) -> Network:
    written = str(value).strip()
    try:
        read = ip_network(written, strict=False)
    except ValueError:
        raise PolicyError(
            f'{shown(value)} is not an address or network; write one such as "10.0.0.0/8"'
        ) from None
    address = ip_network(written.partition("/")[0]).network_address
    if int(address) != int(read.network_address):
        raise PolicyError(f'{shown(value)} is ambiguous; write "{read}" or "{address}"')
    if isinstance(read, IPv6Network) and (mapped := read.network_address.ipv4_mapped):
        return IPv4Network((mapped, read.prefixlen - 96))
    return read


@kind(type="string", examples=["10.0.0.0/8", "unix"])
def proxy(value: object) -> Network | None:
    """A network, or `None` for peers without an address."""
    return None if str(value).strip().lower() == "unix" else network.read(value)


@kind(type="string", examples=["https://app.example.com"])
def origin(value: object) -> str:
    """An origin as browsers send it, or "*"."""
    read = text(value, "https://app.example.com").lower().rstrip("/")
    if read != "*" and not re.fullmatch(rf"[a-z][a-z0-9+.-]*://{HOST}(:[0-9]+)?", read):
        raise PolicyError(
            f'{shown(value)} is not an origin; write one such as "https://app.example.com", or "*"'
        )
    return read.removesuffix(":443" if read.startswith("https:") else ":80")
