"""Where a policy's key comes from. Each source finds the same bytes in a request and in code."""

import re
from collections.abc import Callable, Sequence
from typing import Any
from uuid import UUID

from limitgate._config.http import Source
from limitgate._config.patterns import PathPattern
from limitgate._core.callbacks import ask
from limitgate._core.view import RequestView
from limitgate._request import paths
from limitgate._request.bodies import BodyKey
from limitgate._request.clients import Clients
from limitgate._request.encoding import JOINT, encode, is_missing
from limitgate._request.sources import Reader

# Looking for a number in bytes is ten times as fast as looking for bytes.
_COLON = ord(":")
# Only the ranges that clients come from: keys such as "2001::17" can parse as IPv6 too.
_LIKE_IPV6 = re.compile(r"(?i)\[?(?:[23][0-9a-f]{3}:[0-9a-f]|f[0-9a-f]{3}:|::|0+:0+:|0*64:ff9b:)")


class KeySource:
    """The source `manual`, which no request holds, and the base of the others."""

    def read(self, request: RequestView) -> bytes | None:
        """The key in a request; `None` if it lacks it."""
        return None

    def encode(self, key: object) -> bytes:
        """The key that code names."""
        return encode(key)

    def given(self, request: RequestView, key: object) -> bytes | None:
        """The key that a route limit's function found for a request."""
        return self.encode(key)


class Address(KeySource):
    def __init__(self, clients: Clients) -> None:
        self._clients = clients

    def read(self, request: RequestView) -> bytes | None:
        return request.client.key

    def encode(self, key: object) -> bytes:
        data = encode(key)
        if _COLON in data and _LIKE_IPV6.match(text := data.decode("latin-1")):
            return self._clients.parse(text).key or data
        return data

    def given(self, request: RequestView, key: object) -> bytes | None:
        """A function may return anything, so only the client's own address is taken for one."""
        data, client = encode(key), request.client
        if _COLON in data and self._clients.parse(data.decode("latin-1")).number == client.number:
            return client.key or data
        return data


class Value(KeySource):
    """A source that holds text, such as a header."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def read(self, request: RequestView) -> bytes | None:
        value = self._reader.key(request)
        self._reader.watch.note(value is not None, 10)
        return None if value is None else encode(value)

    def encode(self, key: object) -> bytes:
        if isinstance(key, UUID):
            key = str(key)
        return encode(self._reader.normal(key) if isinstance(key, str) else key)


class Path(KeySource):
    def read(self, request: RequestView) -> bytes | None:
        return self.encode(request.path)

    def encode(self, key: object) -> bytes:
        return encode(paths.canonical(str(key)))


class Everyone(KeySource):
    def read(self, request: RequestView) -> bytes | None:
        return b""

    def encode(self, key: object) -> bytes:
        return b""


class Function(KeySource):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def read(self, request: RequestView) -> bytes | None:
        key = ask(self._function, request)
        return None if is_missing(key) else encode(key)


class Combined(KeySource):
    def __init__(self, parts: list[KeySource]) -> None:
        self._parts = parts

    def read(self, request: RequestView) -> bytes | None:
        parts = []
        for part in self._parts:
            parts.append(part.read(request))
        return _joined(parts)

    def encode(self, key: object) -> bytes:
        if not isinstance(key, tuple | list) or len(key) != len(self._parts):
            return encode(key)
        return JOINT.join([part.encode(each) for part, each in zip(self._parts, key, strict=True)])

    def given(self, request: RequestView, key: object) -> bytes | None:
        if MANUAL not in self._parts:
            return self.encode(key)
        return _joined([encode(key) if p is MANUAL else p.read(request) for p in self._parts])


MANUAL = KeySource()


def source_of(
    key: tuple[Source, ...] | Callable[[Any], Any],
    clients: Clients,
    patterns: Sequence[PathPattern] = (),
) -> KeySource:
    """`patterns` are the paths of the key's policy."""
    if callable(key):
        return Function(key)
    unnamed = {"ip": Address(clients), "path": Path(), "global": Everyone(), "manual": MANUAL}
    parts = [unnamed.get(part.kind) or Value(_reader_of(part, clients, patterns)) for part in key]
    return parts[0] if len(parts) == 1 else Combined(parts)


def _reader_of(source: Source, clients: Clients, patterns: Sequence[PathPattern]) -> Reader:
    return BodyKey(source) if source.kind == "body" else clients.reader(source, patterns)


def _joined(parts: list[Any]) -> bytes | None:
    return None if None in parts else JOINT.join(parts)
