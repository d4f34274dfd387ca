"""One view of a request, whichever server received it."""

import re
from socket import AF_INET6, inet_ntop
from typing import Any, Final

#: Set in the number of an IPv6 address, so that it differs from every IPv4 address's.
IPV6: Final = 1 << 128

_STRAY_PERCENT = re.compile(rb"%(?![0-9A-Fa-f]{2})")


class Client:
    """Who sent a request."""

    def __init__(self, key: bytes, number: int, trusted: bool, unnamed: bool = False) -> None:
        #: What it is counted by: for IPv6, its network. Empty for a peer without an address.
        self.key = key
        #: The address as `Networks` looks it up, or -1.
        self.number = number
        #: Whether this is a trusted proxy.
        self.trusted = trusted
        #: Whether this is a trusted proxy that named no client, and is counted in its place.
        self.unnamed = unnamed

    def __reduce__(self) -> tuple[Any, ...]:
        return Client, (self.key, self.number, self.trusted, self.unnamed)

    def ip(self) -> str:
        """The whole address, or "" for a peer without one."""
        if self.number >= IPV6:
            return inet_ntop(AF_INET6, (self.number - IPV6).to_bytes(16))
        return self.key.decode()


NOBODY: Final = Client(b"", -1, False)
_NOBODY: Final = NOBODY


def bare_host(authority: str) -> str:
    """A host as policies compare it: lower case, with no port and no trailing dot."""
    host = authority.strip().lower()
    if host.startswith("["):
        return host.partition("]")[0] + "]"
    return host.partition(":")[0].rstrip(".")


def percent_decoded(data: bytes) -> str:
    """What `urllib.parse.unquote` gives, at a tenth of its cost on text that is full of escapes."""
    if ord("%") in data:
        data = _STRAY_PERCENT.sub(b"%25", data).replace(b"\\", b"%5C").replace(b"%", b"\\x")
        data = data.decode("unicode_escape").encode("latin-1")
    return data.decode("utf-8", "replace")


def unquoted(text: str) -> str:
    return percent_decoded(text.encode("utf-8", "replace")) if "%" in text else text


def only(values: list[str]) -> str | None:
    """The value that all of these are; `None` if there are none, or they differ."""
    if len(values) == 1 or (values and values.count(values[0]) == len(values)):
        return values[0]
    return None


class RequestView:
    """Each adapter supplies a subclass, which reads no more of `raw` than is asked for."""

    def __init__(self, raw: Any, method: str, path: str, peer: str | None) -> None:
        self.fill(raw, method, path, peer)

    def fill(self, raw: Any, method: str, path: str, peer: str | None) -> None:
        """An adapter calls `__new__` and then this, which takes half the time once compiled."""
        #: The ASGI scope or the WSGI environ.
        self.raw = raw
        # The compiled build holds no subclass of `str`, such as an enum, and a slice is never one.
        self.method = method if type(method) is str else method[:]
        #: Percent-decoded, and relative to the app's root.
        self.path = path if type(path) is str else path[:]
        #: The other end of the connection, as the server names it.
        self.peer = peer
        #: `peer` as `Clients.parse` gives it, from an adapter that has read it for the connection.
        self.peer_client: Client | None = None
        self.client = _NOBODY
        #: What the user's functions and token verifiers have said of this request, by their `id`.
        self.answers: dict[int, Any] | None = None
        #: The ways to read a path that has several, once they have been worked out.
        self.readings: list[str] | None = None
        #: Its `RequestBody`, once a policy has had it read.
        self.body: Any = None

    def query(self) -> str:
        """The query string as it was sent."""
        raise NotImplementedError

    def sent_path(self) -> str:
        """The path before percent-decoding, where the server tells it."""
        raise NotImplementedError

    def has_encoded_slash(self) -> bool:
        """Whether a router that splits the path before decoding it finds other segments."""
        sent = self.sent_path()
        return "%" in sent and ("%2F" in sent or "%2f" in sent)

    def lines(self, name: str) -> list[str]:
        """The value of each line of the header with this lower-case name."""
        raise NotImplementedError

    def header(self, name: str) -> str | None:
        """The lines of the header with this lower-case name, joined by commas."""
        lines = self.lines(name)
        return ", ".join(lines) if lines else None

    def host(self) -> str:
        return bare_host(self.header("host") or "")

    def args(self, name: str) -> list[str]:
        """Every value of a query argument."""
        query = self.query().replace("+", " ")
        values: list[str] = []
        if "%" in query or name in query:
            for pair in query.split("&"):
                key, _, value = pair.partition("=")
                if unquoted(key) == name:
                    values.append(unquoted(value))
        return values

    def cookies(self, name: str) -> list[str]:
        """Every value of a cookie, without its quotes."""
        values = []
        for line in self.lines("cookie"):
            for pair in line.split(";"):
                if name in pair:
                    key, _, value = pair.partition("=")
                    if key.strip() == name:
                        values.append(value.strip().strip('"'))
        return values

    def cookie(self, name: str) -> str | None:
        value = only(self.cookies(name))
        # Frameworks undo escapes, each in its own way, so one value could have many spellings.
        return None if value is None or "\\" in value else value

    def is_preflight(self) -> bool:
        return (
            len(self.method) == 7  # Compiled, this spares most requests a call.
            and self.method == "OPTIONS"
            and self.header("origin") is not None
            and self.header("access-control-request-method") is not None
        )


class DescribedRequest(RequestView):
    """A request that no server received. Its `raw` holds its headers, by lower-case name."""

    def __init__(self, method: str, target: str, peer: str | None, raw: Any) -> None:
        self._sent_path, _, self._query = target.partition("?")
        super().__init__(raw, method, unquoted(self._sent_path), peer)

    def __reduce__(self) -> tuple[Any, ...]:
        target = f"{self._sent_path}?{self._query}"
        return type(self), (self.method, target, self.peer, self.raw), self.client

    def __setstate__(self, client: Client) -> None:
        self.client = client

    def query(self) -> str:
        return self._query

    def sent_path(self) -> str:
        return self._sent_path

    def lines(self, name: str) -> list[str]:
        return list(self.raw.get(name, ()))
