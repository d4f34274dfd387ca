"""Finding where a body ends, and framing it anew for the other side."""

import string
from collections.abc import Callable

from limitgate._gate.http1.fields import CHUNKED, UNDECLARED
from limitgate._gate.http1.scanning import TEXT, BadMessage, byte_table, skip

_LAST_CHUNK = b"0\r\n\r\n"
_IN_LINE, _IN_SIZE, _SPACES = byte_table(TEXT), byte_table(string.hexdigits), byte_table(" \t")
_SIZE, _END_OF_DATA, _TRAILER = range(3)
_MAX_LINE_BYTES, _ENDLESS = 16_384, 1 << 62


class Body:
    done: bool

    def take(self, data: bytes, at: int) -> tuple[bytes, int]:
        """Read on from `data[at]`. Gives what to pass on, and where the reading stopped."""
        raise NotImplementedError

    def at_close(self) -> bytes | None:
        """What is left to pass on when the sender closes; `None` if that cuts the body short."""
        return None

    def resume(self, content: bytes) -> bytes:
        """Frame what was taken without its framing, and from now on frame the rest."""
        return content


def body_of(length: int, send_chunks: bool) -> Body:
    if length == CHUNKED:
        return _Chunked(send_chunks)
    return _UntilClose(send_chunks) if length == UNDECLARED else _Counted(length)


def _chunk(content: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(content), content) if content else b""


class _Counted(Body):
    def __init__(self, length: int) -> None:
        self._left = length
        self.done = not length

    def take(self, data: bytes, at: int) -> tuple[bytes, int]:
        content = data[at : at + self._left]
        self._left -= len(content)
        self.done = not self._left
        return content, at + len(content)


class _UntilClose(Body):
    def __init__(self, send_chunks: bool) -> None:
        self._send_chunks = send_chunks
        self.done = False

    def take(self, data: bytes, at: int) -> tuple[bytes, int]:
        return _chunk(data[at:]) if self._send_chunks else data[at:], len(data)

    def at_close(self) -> bytes | None:
        return _LAST_CHUNK if self._send_chunks else b""


class _Chunked(Body):
    """Extensions and trailers go no further. llhttp refuses the spaces that RFC 9112 allows."""

    def __init__(self, send_chunks: bool) -> None:
        self._send_chunks = send_chunks
        #: What is yet to come of the present chunk's data. After it comes a line.
        self._left = 0
        self._line = b""
        self._next_line = _SIZE
        self.done = False

    def take(self, data: bytes, at: int) -> tuple[bytes, int]:
        pieces = []
        while at < len(data) and not self.done:
            if self._left:
                end = min(at + self._left, len(data))
                pieces.append(data[at:end])
                self._left -= end - at
            else:
                end = data.find(b"\n", at) + 1 or len(data)
                self._read_line(self._line + data[at:end])
            at = end
        content = b"".join(pieces)
        if self._send_chunks:
            content = _chunk(content) + _LAST_CHUNK if self.done else _chunk(content)
        return content, at

    def _read_line(self, line: bytes) -> None:
        """Take in a line, or as much of it as has come."""
        end = 0 if self._next_line == _END_OF_DATA else skip(line, 0, _IN_LINE)
        if end > _MAX_LINE_BYTES or not b"\r\n".startswith(line[end:]):
            raise BadMessage("a chunk is malformed: a line does not end where it must")
        self._line = line if len(line) < end + 2 else b""
        if self._line:
            return
        if self._next_line == _SIZE:
            digits = skip(line, 0, _IN_SIZE)
            if not 0 < digits <= 16 or line[skip(line, digits, _SPACES)] not in b";\r":
                raise BadMessage("a chunk is malformed: it must start with its size")
            self._left = min(int(line[:digits], 16), _ENDLESS)
            self._next_line = _END_OF_DATA if self._left else _TRAILER
        elif self._next_line == _END_OF_DATA:
            self._next_line = _SIZE
        else:
            self.done = not end

    def resume(self, content: bytes) -> bytes:
        self._send_chunks = True
        return _chunk(content)


class Filtered(Body):
    """Passes on what `change(content, is_last)` makes of a body."""

    def __init__(
        self, length: int, send_chunks: bool, change: Callable[[bytes, bool], bytes]
    ) -> None:
        self._inner, self._send_chunks, self._change = body_of(length, False), send_chunks, change
        self.done = False

    def take(self, data: bytes, at: int) -> tuple[bytes, int]:
        content, at = self._inner.take(data, at)
        self.done = self._inner.done
        return self._changed(content, self.done), at

    def at_close(self) -> bytes | None:
        return None if self._inner.at_close() is None else self._changed(b"", True)

    def _changed(self, content: bytes, is_last: bool) -> bytes:
        content = self._change(content, is_last)
        return _chunk(content) + _LAST_CHUNK * is_last if self._send_chunks else content
