"""Reading the head of a backend's response, and writing the gate's own responses."""

import re
from http import HTTPStatus

import msgspec

from limitgate.gate import fields
from limitgate.gate.fields import BadMessage, Splitter
from limitgate.headers import FIELD_NAMES
from limitgate.responses import Reply

_LINE = re.compile(rb"HTTP/1\.([0-9]) ([1-9][0-9][0-9])(?: ([\t\x20-\x7e\x80-\xff]*+))?(?=\r\n|\Z)")
_RATE_NAMES = {name.lower().encode(): name.encode() for name in FIELD_NAMES}
_splitter = Splitter(_RATE_NAMES)
_STATUS_LINES = {
    each.value: b"HTTP/1.1 %d %b" % (each, each.phrase.encode()) for each in HTTPStatus
}


class ResponseHead(msgspec.Struct, frozen=True, gc=False):
    """A connection to the backend reuses it for as long as the backend repeats it."""

    sent: bytes
    status: int
    #: The status line, and the lines that pass on as they are.
    passed: bytes
    #: The backend's own rate limit headers.
    figures: list[tuple[bytes, bytes]]
    length: int
    #: The line that declares `length`.
    framing: bytes
    keep_alive: bool
    is_websocket: bool

    def header(self, name: str) -> str | None:
        return next(iter(fields.values_in(self.sent, self.sent.lower(), name)), None)


def read_response(head: bytes) -> ResponseHead:
    if not (line := _LINE.match(head)):
        raise BadMessage("the status line is malformed")
    is_old, status = line[1] == b"0", int(line[2])
    passed, taken = _splitter.split(head[line.end() :])
    length = fields.body_length(taken, is_old)
    keep_alive = not is_old
    if connection := fields.tokens(taken, b"connection"):
        passed = fields.without_nominated(passed, connection)
        keep_alive = b"close" not in connection and (keep_alive or b"keep-alive" in connection)
    figures = []
    if not _RATE_NAMES.keys().isdisjoint(taken):
        figures = [(_RATE_NAMES[n], b", ".join(taken[n])) for n in taken if n in _RATE_NAMES]
    return ResponseHead(
        head,
        status,
        b"HTTP/1.1 %b %b%b" % (line[2], line[3] or b"", passed),
        figures,
        length,
        b"" if status < 200 or status == 204 else fields.framing_line(length),
        keep_alive,
        status == 101 and fields.tokens(taken, b"upgrade") == [b"websocket"],
    )


def written(reply: Reply[bytes], more_lines: bytes) -> bytes:
    status_line = _STATUS_LINES.get(reply.status) or b"HTTP/1.1 %d " % reply.status
    block = fields.as_block(reply.headers)
    return b"%b%b%b\r\n\r\n%b" % (status_line, block, more_lines, reply.body)
