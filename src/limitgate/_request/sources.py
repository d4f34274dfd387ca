"""The places in a request that hold text, as keys, conditions and lists all read them."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from limitgate._config.http import Source
from limitgate._config.patterns import PathPattern
from limitgate._core.errors import BadRequest
from limitgate._core.logs import Notice
from limitgate._core.process import process
from limitgate._core.view import RequestView, bare_host, only, unquoted
from limitgate._request.paths import may_be_excepted, parameter, readings
from limitgate._request.trees import Node, tree_of

_new_notice = functools.partial(
    Notice,
    "No request so far has had %s%s. Without it, a key is counted by address and a condition does "
    "not match, so check how it is written.",
)


class Watch:
    """Reports a value that no request has ever had, as when its name is misspelt.

    Each miss adds doubt: 1 for a condition, which may be meant for rare requests, and 10 for a key.
    """

    def __init__(self, label: str, listeners: list[Callable[[], object]]) -> None:
        """Nothing is reported without `listeners`."""
        self._label, self._listeners, self._doubt = label, listeners, 0
        self.is_found = False
        self.remark = ""

    def note(self, is_found: bool, doubt: int) -> None:
        """A `doubt` of 100 in all makes a report."""
        if is_found or self.is_found:
            self.is_found = True
            return
        self._doubt += doubt
        if self._doubt >= 100:
            self._doubt = 0
            if self._listeners:
                process.kept((Watch, self._label), _new_notice)(self._label, self.remark)
            self.count()

    def count(self) -> None:
        for listener in self._listeners:
            listener()


class Reader:
    """Reads one source. Where a request has several values, the app may heed any of them."""

    def __init__(self, source: Source) -> None:
        self.name = source.name
        self.label = str(source)
        self.watch = Watch(self.label, [])

    def values(self, request: RequestView) -> list[str]:
        """All that the app may take for the value. Limits and denials go by these."""
        raise NotImplementedError

    def sure_values(self, request: RequestView) -> list[str]:
        """What the app cannot but take for the value. Privileges go by these."""
        values = self.values(request)
        return values if len(values) < 2 or only(values) is not None else []

    def key(self, request: RequestView) -> str | None:
        """The value to count by, or `None` if it is missing."""
        values = self.values(request)
        if not values:
            return None
        value = values[0] if len(values) == 1 else only(values)
        if value is None:
            raise BadRequest(f"{self.label} is repeated with different values")
        return value or None

    def normal(self, value: str) -> str:
        """A value from code or from a file, spelled as `values` spells it."""
        return value


class Header(Reader):
    def values(self, request: RequestView) -> list[str]:
        lines = request.lines(self.name)
        for line in lines:
            if not str.isascii(line):
                return [_as_written(each) for each in lines]
        return lines


class Credentials(Header):
    """Servers ignore the case of a scheme such as "Bearer", and the spaces after it."""

    def values(self, request: RequestView) -> list[str]:
        return [self.normal(line) for line in Header.values(self, request)]

    def normal(self, value: str) -> str:
        if value.startswith("Bearer ") and value[7:8].isalnum():
            return value
        words = value.split(None, 1)
        return f"{words[0].capitalize()} {words[1]}" if len(words) == 2 else value


class Argument(Reader):
    def values(self, request: RequestView) -> list[str]:
        return request.args(self.name)


class Cookie(Reader):
    def values(self, request: RequestView) -> list[str]:
        return [unquoted(_as_written(value)) for value in request.cookies(self.name)]

    def sure_values(self, request: RequestView) -> list[str]:
        value = self.key(request)
        return [] if value is None else [value]

    def key(self, request: RequestView) -> str | None:
        """Browsers repeat a cookie that is set for two paths, so that is no fault."""
        value = request.cookie(self.name)
        return unquoted(_as_written(value)) if value else None


class Host(Reader):
    def values(self, request: RequestView) -> list[str]:
        lines = request.lines("host")
        return [bare_host(lines[0])] if len(lines) == 1 else [bare_host(line) for line in lines]

    def normal(self, value: str) -> str:
        return bare_host(value)


class Method(Reader):
    """A HEAD runs the handler of a GET, so it is counted as one."""

    def values(self, request: RequestView) -> list[str]:
        return [self.normal(request.method)]

    def normal(self, value: str) -> str:
        value = value.upper()
        return "GET" if value == "HEAD" else value


class Parameter(Reader):
    """The segment that a policy's paths call `{name}`."""

    def __init__(self, source: Source, patterns: Sequence[PathPattern]) -> None:
        Reader.__init__(self, source)
        self._tree = tree_of(patterns)
        self._positions = [pattern.parameters[source.name] + 1 for pattern in patterns]

    def values(self, request: RequestView) -> list[str]:
        values: list[str] = []
        is_plain = self._tree.reads_one_way(request)
        for path in [request.path.casefold()] if is_plain else readings(request):
            position = self._position_in(path)
            if position:
                value = parameter(path.split("/", position + 1)[position])
                if value not in values:
                    values.append(value)
        return values

    def sure_values(self, request: RequestView) -> list[str]:
        """The segment just as it is: to some apps, any other spelling is another value."""
        position = self._position_in(request.path.casefold())
        if not position or not may_be_excepted(request.path) or request.has_encoded_slash():
            return []
        return [request.path.split("/", position + 1)[position]]

    def key(self, request: RequestView) -> str | None:
        values = self.values(request)
        if len(values) > 1:
            raise BadRequest(f"the path can be read with different values of {self.label}")
        return values[0] if values else None

    def normal(self, value: str) -> str:
        return parameter(value)

    def _position_in(self, path: str) -> int:
        """Which segment holds the value, by the first pattern that matches; 0 if none does."""
        found: list[Node] = []
        self._tree.root.walk(path, 1, True, found)
        first = len(self._positions)
        for node in found:
            for mark in node.inherited():
                first = min(first, mark)
        return self._positions[first] if first < len(self._positions) else 0


def sent_reader(source: Source) -> Reader:
    """The reader of a source that needs nothing but the request."""
    if source.kind == "header":
        is_credentials = source.name in ("authorization", "proxy-authorization")
        return Credentials(source) if is_credentials else Header(source)
    return {"arg": Argument, "cookie": Cookie, "host": Host, "method": Method}[source.kind](source)


def value_at(fields: object, name: str) -> Any:
    """A field by a name in which a dot may lead into an object, or be part of a name."""
    if not isinstance(fields, Mapping):
        return None
    value, head = fields.get(name), name
    while value is None and (head := head.rpartition(".")[0]):
        value = value_at(fields.get(head), name[len(head) + 1 :])
    return value


def _as_written(value: str) -> str:
    """Servers read headers as Latin-1, and the same key in code or in a file is UTF-8."""
    try:
        return value.encode("latin-1").decode()
    except UnicodeError:
        return value
