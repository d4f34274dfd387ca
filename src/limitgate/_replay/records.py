"""Layouts whose fields have names: JSON objects, and the columns of a W3C log."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from limitgate._replay.entries import ABSENT, Entry, Escapes, Layout, NoRequest, Values

Record = dict[str, Any]
#: Where to look for one variable: a field, and the path into the objects inside it.
_FieldPaths = list[tuple[str, list[str]]]

#: The variables that a user can map to fields.
MAPPABLE = re.compile(r"time|remote_addr|request(_method|_uri)?|args|status|host|http_\w+")
_MAX_SHAPES = 1000
_COLUMN = re.compile(r'"([^"]*+)"(?!\S)|(\S++)')


class FieldNames(NamedTuple):
    """What one server calls its fields. Letter case is ignored, and `a.b` is `b` inside `a`."""

    name: str
    #: A field that only this server's records have.
    marker: str
    #: The fields that may hold each variable, best first.
    fields: Mapping[str, str]
    #: The fields that may hold any header, with `{}` for its name.
    headers: str
    escapes: Escapes
    #: A field that tells requests from other records, and how its value begins for a request.
    kind: tuple[str, str] = ("", "")


class OtherRecord(Exception):
    """A record that is not of the access log, though it may describe a request in it."""


class Records(Layout):
    """`decode` makes a record of a line, or gives `None`. `mapping` overrides every server's names.

    The layout of each entry is its `_Shape`, which has the name and the escapes of its server.
    """

    def __init__(
        self,
        decode: Callable[[str], Record | None],
        servers: Sequence[FieldNames],
        mapping: Mapping[str, str],
    ) -> None:
        self._decode, self._servers, self._mapping = decode, servers, mapping
        self._shapes: dict[tuple[str, ...], _Shape] = {}

    def read(self, line: str) -> Entry | None:
        if (record := self._decode(line)) is None:
            return None
        if (shape := self._shapes.get(names := tuple(record))) is None:
            if len(self._shapes) >= _MAX_SHAPES:
                self._shapes.clear()
            shape = self._shapes[names] = _Shape(record, self._decode, self._servers, self._mapping)
        return shape.entry_of(record, line)


class _Shape(Layout):
    """Where the variables are in records that have the same fields as this one."""

    def __init__(
        self,
        record: Record,
        decode: Callable[[str], Record | None],
        servers: Sequence[FieldNames],
        mapping: Mapping[str, str],
    ) -> None:
        self._decode, self._mapping = decode, mapping
        self._names = {_folded(name): name for name in record}
        self._server = server = next(
            each
            for each in servers
            if not each.marker or _first(record, self._find([each.marker])) is not None
        )
        super().__init__(server.name, server.escapes)
        self._known: dict[str, _FieldPaths] = {}
        self._kind = self._find(server.kind[0].split())
        self._date = [] if "time" in mapping else self._paths("date")
        self._time, self._peer, self._status = map(self._paths, ("time", "remote_addr", "status"))
        self._method, self._target = map(self._paths, ("request_method", "request_uri"))
        self._request, self._path, self._args = map(self._paths, ("request", "uri", "args"))

    def entry_of(self, record: Record, line: str) -> Entry:
        if self._kind and not str(_first(record, self._kind)).startswith(self._server.kind[1]):
            raise OtherRecord
        when, peer = _first(record, self._time), _first(record, self._peer)
        method = _first(record, self._method) if self._method else None
        target = _first(record, self._target) if self._target else None
        if self._request and not (method and target):
            words = str(_first(record, self._request)).split()
            if len(words) > 1:
                method, target = method or words[0], target or words[1]
        if not target and self._path:
            target = _first(record, self._path)
        if not (type(peer) is type(method) is type(target) is str and when and method and target):
            raise self._fault(record, when, peer, method, target)
        if self._args and "?" not in target and (query := _first(record, self._args)):
            target = f"{target}?{str(query).removeprefix('?')}"
        if self._date:
            when = f"{_first(record, self._date)}T{when}"
        status = _first(record, self._status)
        return self.entry(when, peer, method, target, None if status is None else str(status), line)

    def values(self, line: str) -> Values:
        record = self._decode(line) or {}

        def value(variable: str) -> str | None:
            found = _first(record, self._paths(variable))
            if isinstance(found, list):
                return ("; " if variable == "http_cookie" else ", ").join(map(str, found))
            return None if found is None else str(found)

        return value

    def _paths(self, variable: str) -> _FieldPaths:
        if (paths := self._known.get(variable)) is None:
            names = self._server.fields.get(variable, "").split()
            if variable.startswith("http_"):
                names = self._server.headers.replace("{}", variable[5:]).split() + names
            mapped = self._mapping.get(variable)
            paths = self._known[variable] = self._find([mapped] if mapped else names)
        return paths

    def _find(self, names: list[str]) -> _FieldPaths:
        paths: _FieldPaths = []
        for name in map(_folded, names):
            outer, *inner = [name] if name in self._names else name.split(".")
            if outer in self._names:
                paths.append((self._names[outer], inner))
        return paths

    def _fault(self, record: Record, when: Any, peer: Any, method: Any, target: Any) -> ValueError:
        """It names fields and never shows their values, which may be secrets."""
        has_request = bool(self._request) and isinstance(record[self._request[0][0]], str)
        needs = (
            ("time", "the time", bool(when)),
            ("remote_addr", "the client's address", isinstance(peer, str)),
            ("request_method", "the method", isinstance(method, str) or has_request),
            ("request_uri", "the path", isinstance(target, str) or has_request),
        )
        if not (missing := [(variable, text) for variable, text, found in needs if not found]):
            return NoRequest("it holds no request")
        return ValueError(
            f"it has no known field for {', '.join(text for _, text in missing)}. Map its fields "
            f"with {' '.join(f'--field {variable}=NAME' for variable, _ in missing)}, where NAME "
            f"is one of: {', '.join(_names_in(record, 3)):.600}"
        )


def json_object(line: str) -> Record | None:
    try:
        return _decode_object(line) if line[:1] == "{" else None
    except (msgspec.DecodeError, RecursionError):
        return None


_decode_object = msgspec.json.Decoder(Record).decode


def columns(names: list[str]) -> Callable[[str], Record | None]:
    """Reads the lines that follow a W3C log's `#Fields` directive."""

    def decode(line: str) -> Record | None:
        values = line.strip().split("\t" if "\t" in line else None)
        if ' "' in line and len(unquoted := _COLUMN.findall(line)) == len(names):
            values = [quoted or bare for quoted, bare in unquoted]
        if len(values) != len(names) or line[:1] == "#":
            return None
        return dict(zip(names, values, strict=True))

    return decode


def _first(record: Record, paths: _FieldPaths) -> Any:
    """The first value that is there; else "" if a field is there and empty; else `None`."""
    found = None
    for outer, inner in paths:
        value = record[outer]
        for name in inner:
            if type(value) is not dict:
                break
            value = value[name] if name in value else _get_folded(value, name)
        else:
            if value not in ABSENT:
                return value
            if value is not None or not inner:
                found = ""
    return found


def _get_folded(record: Record, name: str) -> Any:
    for key, value in record.items():
        if len(key) == len(name) and _folded(key) == name:
            return value
    return None


def _folded(name: str) -> str:
    return name.lower().replace("-", "_")


def _names_in(record: Record, depth: int) -> list[str]:
    names = []
    for name, value in record.items():
        inner = _names_in(value, depth - 1) if isinstance(value, dict) and depth else []
        names += [f"{name}.{each}" for each in inner] or [name]
    return names
