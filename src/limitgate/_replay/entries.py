"""What a line of a log is read into, and what all the layouts that read one have in common.

Every layout names its fields after nginx's variables: `remote_addr`, `host`, `http_user_agent`.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from limitgate._config.http import CLIENT_LEFT
from limitgate._replay.times import read_time

#: A variable's value in one line: empty if the request had none, `None` if it was not logged.
Values = Callable[[str], str | None]

FORWARDED_FOR = "http_x_forwarded_for"
#: It has a value where a line that names no client behind a proxy proves that there was none.
CLIENT_IS_KNOWN = "client_is_known"
#: The status of a request in a log that has no statuses.
NO_STATUS = 0
#: What servers write in place of a value.
ABSENT = (None, "", "-", "REDACTED")
#: The start of a target that is a whole URL, and its host.
ORIGIN = re.compile(r"(?i)(?:http|ws)s?://([^/?]*)/?")

# Servers write 0, 000, -1 or "-" where they sent no response. Those count as a client that left.
_STATUSES: dict[str | None, int] = {None: NO_STATUS} | {str(n): n for n in range(100, 1000)}


class Entry(msgspec.Struct, gc=False):
    """One request. Most policies read no header, so its other fields stay in the line."""

    time_us: int
    peer: str
    method: str
    target: str
    status: int
    layout: "Layout"
    line: str


class LogError(Exception):
    """The logs cannot give a true answer. The message says what is missing, and the remedy."""


class NoRequest(ValueError):
    """A line in a known layout holds nothing that could have met a limit, such as a TLS hello."""


class Escapes(NamedTuple):
    """How to undo what a server does to the text that it logs."""

    #: A target without this text is as it was sent.
    marker: str
    target: Callable[[str], str]
    header: Callable[[str], str]


class Layout:
    """One way to write a request on a line."""

    def __init__(self, name: str, escapes: Escapes) -> None:
        self.name = name
        self.escapes = escapes

    def read(self, line: str) -> Entry | None:
        """`None` if the line has another layout. Raises `ValueError` if it cannot be used."""
        raise NotImplementedError

    def values(self, line: str) -> Values:
        raise NotImplementedError

    def entry(
        self, when: Any, peer: str, method: str, target: str, status: Any, line: str
    ) -> Entry:
        if self.escapes.marker in target:
            target = self.escapes.target(target)
        if target[:1] != "/" and target != "*":
            if not (origin := ORIGIN.match(target)):
                raise NoRequest("its request has no path")
            target = "/" + target[origin.end() :]
        if "," in peer:
            peer = peer.rpartition(",")[2].strip()
        try:
            time_us = read_time(when)
        except (ValueError, TypeError, OverflowError):
            raise ValueError(
                f"its time {when!r:.50} is not in ISO 8601, Common Log Format or Unix time"
            ) from None
        code = _STATUSES.get(status, CLIENT_LEFT)
        return Entry(time_us, peer, method.upper(), target, code, self, line)
