"""A logged request, whichever layout it was read from.

Every layout names its fields after nginx's variables: `remote_addr`, `host`, `http_user_agent`.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from limitgate._config.http import CLIENT_LEFT
from limitgate._core.view import DescribedRequest
from limitgate._replay.times import read_time

#: The time in microseconds, the peer, the method, the target, the status, the layout and the line.
#: Most policies read no header, so the line waits in place of its other fields, in less memory.
Entry = tuple[int, str, str, str, int, "Layout", str]
#: A variable's value in one line: empty if the request had none, `None` if it was not logged.
Values = Callable[[str], str | None]

FORWARDED_FOR = "http_x_forwarded_for"
#: It has a value where a line that names no client behind a proxy proves that there was none.
CLIENT_IS_KNOWN = "client_is_known"
#: The status of a request in a log that has no statuses.
NO_STATUS = 0
#: What servers write in place of a value.
ABSENT = (None, "", "-", "REDACTED")

_ORIGIN = re.compile(r"(?i)(?:http|ws)s?://([^/?]*)/?")


class LogError(Exception):
    """The logs cannot give a true answer. The message says what is missing, and the remedy."""


class NoRequest(ValueError):
    """A line in a known layout holds nothing that could have met a limit, such as a TLS hello."""


class Escapes(NamedTuple):
    """How to undo what a server does to the text that it logs."""

    #: A target without this text is as it was sent.
    sign: str
    target: Callable[[str], str]
    header: Callable[[str], str]


class Layout:
    """One way to write a request on a line."""

    def __init__(self, name: str, escapes: Escapes) -> None:
        self.name = name
        self.escapes = escapes
        self._sign = escapes.sign

    def read(self, line: str) -> Entry | None:
        """`None` if the line has another layout. Raises `ValueError` if it cannot be used."""
        raise NotImplementedError

    def values(self, line: str) -> Values:
        raise NotImplementedError

    def entry(
        self, when: Any, peer: str, method: str, target: str, status: Any, line: str
    ) -> Entry:
        if self._sign in target:
            target = self.escapes.target(target)
        if target[:1] != "/" and target != "*":
            if not (origin := _ORIGIN.match(target)):
                raise NoRequest("its request has no path")
            target = "/" + target[origin.end() :]
        if "," in peer:
            peer = peer.rpartition(",")[2].strip()
        try:
            time = read_time(when)
        except (ValueError, TypeError, OverflowError):
            raise ValueError(
                f"its time {when!r:.50} is not in ISO 8601, Common Log Format or Unix time"
            ) from None
        return time, peer, method.upper(), target, _STATUSES.get(status, CLIENT_LEFT), self, line


# Servers write 0, 000, -1 or "-" where they sent no response.
_STATUSES: dict[str | None, int] = {str(code): code for code in range(100, 1000)}
_STATUSES[None] = NO_STATUS


def variable_of(header: str) -> str:
    return "host" if header == "host" else "http_" + header.replace("-", "_")


class LoggedRequest(DescribedRequest):
    """Its headers are read only if a policy asks for one. `asked` learns whether each is logged."""

    __slots__ = ("_asked", "_layout", "_values")

    def __init__(self, entry: Entry, asked: dict[str, bool]) -> None:
        _, peer, method, target, _, self._layout, line = entry
        self._asked = asked
        self._values: Values | None = None
        DescribedRequest.__init__(self, method, target, peer, line)

    def lines(self, name: str) -> list[str]:
        value = self.logged(variable_of(name))
        self._asked[name] = value is not None or self._asked.get(name, False)
        return [value] if value else []

    def logged(self, variable: str) -> str | None:
        """The variable's value: empty if the request had none, `None` if it was not logged."""
        if (values := self._values) is None:
            values = self._values = self._layout.values(self.raw)
        if (value := values(variable)) is not None and value not in ABSENT:
            # Some servers log the peer in this field if the request had no such header.
            peer = self.peer or ""
            bare = peer.rpartition(":")[0].strip("[]")
            is_peer = variable == FORWARDED_FOR and value in (peer, bare)
            return "" if is_peer else self._layout.escapes.header(value)
        if variable == "host" and (origin := _ORIGIN.match(values("request_uri") or "")):
            return origin[1]
        if variable == FORWARDED_FOR and "," in (peers := values("remote_addr") or ""):
            return peers
        return value and ""
