"""Header blocks, which are read from bytes and kept as Latin-1 text.

A block is a head without its first line and its last CRLF CRLF, so each line starts with CRLF.
Every line is validated. Those that concern a proxy are extracted, and the rest pass on as they
came. Framing lines never pass: the gate writes its own, so both sides must agree on where a
message ends.
"""

import re
from typing import Final

from limitgate._gate.http1.scanning import (
    TEXT,
    TOKEN,
    BadMessage,
    byte_table,
    check_size,
    number_in,
    prefilter_index,
    skip,
    stripped,
)

_MAX_LINES: Final = 1000
#: In place of a body's length.
CHUNKED: Final = -1
UNDECLARED: Final = -2

UPGRADE_LINES: Final = "\r\nConnection: upgrade\r\nUpgrade: websocket"
HOP_BY_HOP: Final = (
    *("connection", "keep-alive", "proxy-connection", "te", "trailer", "upgrade"),
    *("content-length", "transfer-encoding"),
)

_CR, _LF, _COLON = b"\r\n:"
_IN_NAME: Final = byte_table(TOKEN)
_IN_VALUE: Final = byte_table(TEXT)

Lines = list[tuple[str, str]]


class HeaderBlock:
    """What a proxy must know of the header block of a request or a response."""

    def _read_block(
        self, data: bytes, start: int, at: int, prefilter: bytes, is_http10: bool
    ) -> int:
        """Read on from the first line's end. Gives where the head that began at `start` ends.

        `_name_to_extract` is asked about the names that pass the prefilter.
        """
        #: The lines that do not pass on as they came, with their names in lower case.
        self.extracted: Lines = []
        #: A bit for the length of each extracted name, so most lookups need no search.
        self._extracted_lengths = 0
        others, run_start, count = "", at, 0
        while True:
            if data[at] != _CR or data[at + 1] != _LF:
                raise BadMessage("a header is malformed: it has a control character")
            if data[at + 2] == _CR and data[at + 3] == _LF:
                break
            colon = skip(data, at + 2, _IN_NAME)
            if colon == at + 2 or data[colon] != _COLON:
                raise BadMessage("a header is malformed: it must start with a name and a colon")
            count += 1
            if count > _MAX_LINES:
                raise BadMessage(f"the head has over {_MAX_LINES} header lines", 431)
            line_end = skip(data, colon, _IN_VALUE)
            name = None
            if prefilter[prefilter_index(data[at + 2], colon - at - 2)]:
                name = self._name_to_extract(data, at + 2, colon)
            if name is not None:
                self.extracted.append((name, stripped(data, colon + 1, line_end)))
                self._extracted_lengths |= 1 << (len(name) & 15)
                if run_start < at:
                    others += data[run_start:at].decode("latin-1")
                run_start = line_end
            at = line_end
        check_size(at - start)
        if run_start < at:
            others += data[run_start:at].decode("latin-1")
        self._passed_lines = others
        #: The body's declared length, CHUNKED or UNDECLARED.
        self.length = self._body_length(is_http10)
        self._connection = self.members("connection")
        self.keep_alive = not has_token(self._connection, "close") and (
            not is_http10 or has_token(self._connection, "keep-alive")
        )
        return at + 4

    def _name_to_extract(self, data: bytes, start: int, end: int) -> str | None:
        """The name at `data[start:end]` in lower case, if its line is to be extracted."""
        raise NotImplementedError

    def passed(self) -> str:
        """The lines that pass on as they came. A Connection header can make any hop-by-hop."""
        if self._connection in ("", "keep-alive", "close"):
            return self._passed_lines
        nominated = set(_split_members(self._connection))
        return as_block(
            [line for line in as_lines(self._passed_lines) if line[0].lower() not in nominated]
        )

    def field(self, name: str) -> str | None:
        """The value of an extracted field. Several lines are joined by commas."""
        if not self._extracted_lengths >> (len(name) & 15) & 1:
            return None
        first = None
        for line_name, value in self.extracted:
            if line_name == name:
                if first is not None:
                    return ", ".join(self._extracted_values(name))
                first = value
        return first

    def members(self, name: str) -> str:
        """An extracted field in lower case, or "" if there is none."""
        value = self.field(name)
        return "" if value is None else value.lower()

    def values(self, name: str) -> list[str]:
        """The value of each line that has this lower-case name."""
        values, others = self._extracted_values(name), self._passed_lines
        if values:  # A name's lines are all extracted, or none is.
            return values
        at, size = 0, len(others)
        while at < size:
            colon, end = at + 2 + len(name), others.find("\r", at + 2)
            if end < 0:
                end = size
            if colon < end and others[colon] == ":" and others[at + 2 : colon].lower() == name:
                values.append(others[colon + 1 : end].strip(" \t"))
            at = end
        return values

    def _extracted_values(self, name: str) -> list[str]:
        return [value for line_name, value in self.extracted if line_name == name]

    def _body_length(self, is_http10: bool) -> int:
        """Anything ambiguous is refused."""
        digits = self.field("content-length")
        if self.field("transfer-encoding") is not None:
            codings = _split_members(self.members("transfer-encoding"))
            if digits is not None:
                raise BadMessage("both Transfer-Encoding and Content-Length are given")
            if is_http10 or codings[-1] != "chunked" or codings.count("chunked") > 1:
                raise BadMessage("Transfer-Encoding must end with one chunked, and needs HTTP/1.1")
            if len(codings) > 1:
                raise BadMessage("no transfer coding but chunked is supported", 501)
            return CHUNKED
        if digits is None:
            return UNDECLARED
        length = number_in(digits)
        if length < 0:
            raise BadMessage("Content-Length must be one number")
        return length


def has_token(members: str, token: str) -> bool:
    """Whether a comma-separated list has a token. This makes no object for each of its members."""
    if len(members) <= len(token) or "," not in members:
        return members == token
    return re.search(rf",[ \t]*+{token}[ \t]*+,", f",{members},") is not None


def _split_members(members: str) -> list[str]:
    return [member.strip(" \t") for member in members.split(",")]


def framing_line(length: int) -> str:
    if length >= 0:
        return f"\r\nContent-Length: {length}"
    return "\r\nTransfer-Encoding: chunked" if length == CHUNKED else ""


def as_lines(block: str) -> Lines:
    lines = []
    for line in block.split("\r\n")[1:]:
        name, _, value = line.partition(":")
        lines.append((name, value.strip(" \t")))
    return lines


def as_block(lines: Lines) -> str:
    parts = []
    for name, value in lines:
        parts.append(f"\r\n{name}: {value}")
    return "".join(parts)
