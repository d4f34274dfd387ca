"""Finding the usage in a response as it passes, in bounded memory, wherever it is split.

Only the outer levels of the JSON are the server's own. What a model writes is inside a string or,
for a tool's arguments, at least three objects deep, so it is never taken for usage.
"""

import json
import re
from typing import Any, Final

_FIELD: Final = re.compile(
    rb'"(?:usage(?:Metadata)?"\s{0,9}:\s{0,9}(?=\{)'
    rb'|((?:prompt_)?eval_count)"\s{0,9}:\s{0,9}([0-9]{1,15})(?=[^0-9]))'
)
#: Longer than any match of `_FIELD`.
_LONGEST_FIELD: Final = 64
_LONGEST_USAGE: Final = 8192
_DECODER: Final = json.JSONDecoder()

_DATA: Final = re.compile(rb"data: ?\{")
_LAST_EVENT: Final = re.compile(
    rb'data: ?(?:\[DONE\]|\{"type": ?"(?:message_stop|response\.(?:completed|incomplete|failed))")'
)
_CHOICE: Final = re.compile(rb'"choices"\s*+:\s*+\[\s*+\{')
#: A longer line is taken in parts. No event that holds only the usage is so long.
_LONGEST_LINE: Final = 16_384


class ResponseReader:
    """The reader of a response that is not JSON, and the base of the others."""

    hides_usage = False

    def __init__(self) -> None:
        #: The latest value of each count. A stream reports running totals, and may leave some out.
        self.reported: dict[str, Any] = {}
        #: How many events of a stream have come.
        self.events = 0
        #: Whether an event has said that it is the last.
        self.has_ended = False

    def feed(self, data: bytes, is_last: bool) -> bytes:
        """Take the next of the response's body. Gives what to pass on."""
        return data


class JsonReader(ResponseReader):
    """For a JSON document, an array of them, or one on each line."""

    def __init__(self, has_lines: bool = False, deepest: int = 1) -> None:
        """Usage counts if it lies within at most `deepest` objects."""
        super().__init__()
        self._has_lines = has_lines
        self._deepest = deepest
        self.restart()

    def restart(self) -> None:
        #: The end of the input, in which a field may have begun.
        self._unread = b""
        # These describe the place where `_unread` begins.
        self._depth = 0
        self._is_in_string = self._is_escaped = False
        #: Whether any usage has come since the restart.
        self.has_found = False

    def feed(self, data: bytes, is_last: bool) -> bytes:
        if self._has_lines:
            self.events += data.count(b"\n")
        text, at = self._unread + data, 0
        end = len(text) - _LONGEST_FIELD
        for field in _FIELD.finditer(text):
            self._pass(text[at : field.start()])
            at = field.start()
            is_servers = not self._is_in_string and self._depth <= self._deepest
            if is_servers and not self._take(field) and len(text) - at < _LONGEST_USAGE:
                end = at  # The rest of it is yet to come.
                break
        if not is_last:
            end = max(at, end)
            self._pass(text[at:end])
            self._unread = text[end:]
        return data

    def _take(self, field: re.Match[bytes]) -> bool:
        """Tells whether the field's value is whole. To take one twice does no harm."""
        if field[1]:
            found = {field[1].decode(): int(field[2])}
        else:
            text = field.string[field.end() : field.end() + _LONGEST_USAGE].decode("latin-1")
            try:
                found = _DECODER.raw_decode(text)[0]
            except (RecursionError, ValueError):
                return False
        for name, value in found.items():
            if value is not None and (name in self.reported or len(self.reported) < 100):
                self.reported[name] = value
        self.has_found = True
        return True

    def _pass(self, text: bytes) -> None:
        """Follow the strings and the braces, with no Python step for each."""
        if self._is_escaped or b"\\" in text:
            text = (b"\\" * self._is_escaped + text).replace(b"\\\\", b"").replace(b'\\"', b"")
            self._is_escaped = text.endswith(b"\\")
        parts = text.split(b'"')
        outside = b"".join(parts[self._is_in_string :: 2])
        self._depth += outside.count(b"{") - outside.count(b"}")
        self._is_in_string ^= len(parts) % 2 == 0


class EventReader(ResponseReader):
    """For server-sent events. Each line passes on as soon as it is whole."""

    def __init__(self, hides_usage: bool) -> None:
        """`hides_usage` drops OpenAI's event that has the usage and no choices."""
        super().__init__()
        self._json = JsonReader(deepest=2)
        self.reported = self._json.reported
        self.hides_usage = hides_usage
        self._unread = b""
        self._is_in_line = self._is_data = self._is_last = self._is_hidden = False

    def feed(self, data: bytes, is_last: bool) -> bytes:
        lines, self._unread = (self._unread + data).splitlines(True), b""
        passed = []
        for line in lines:
            is_whole = is_last or line.endswith((b"\n", b"\r"))
            if not is_whole and len(line) < _LONGEST_LINE:
                self._unread = line
            elif self._read(line, is_whole):
                passed.append(line)
        return b"".join(passed) if self.hides_usage else data

    def _read(self, line: bytes, is_whole: bool) -> bool:
        """Take a line, or a part of a long one. Tells whether it passes on."""
        is_start, self._is_in_line = not self._is_in_line, not is_whole
        if is_start:
            if line[0] in b"\r\n":  # The blank line goes with its event.
                return not self._is_hidden
            self._is_data = _DATA.match(line) is not None
            self._is_last = _LAST_EVENT.match(line) is not None
            self.events += self._is_data
            self._json.restart()
        if self._is_data:
            self._json.feed(line, is_whole)
        self.has_ended |= self._is_last and is_whole
        is_usage = is_start and is_whole and self._json.has_found
        self._is_hidden = is_usage and not _CHOICE.search(line)
        return not self._is_hidden


def reader_for(content_type: str, has_added_usage: bool) -> ResponseReader:
    """`has_added_usage` tells that the request was changed, to ask for usage in its stream."""
    if "json" in content_type:
        return JsonReader(has_lines="ndjson" in content_type)
    if "event-stream" in content_type or has_added_usage:
        return EventReader(has_added_usage)
    return ResponseReader()
