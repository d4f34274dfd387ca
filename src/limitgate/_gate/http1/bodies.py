"""Finding where a body ends, and framing it anew for the other side."""

import httptools

from limitgate._gate.http1.fields import CHUNKED, UNDECLARED
from limitgate._gate.http1.scanning import BadMessage

_LAST_CHUNK = b"0\r\n\r\n"


class Body:
    done: bool

    def take(self, data: bytes, at: int) -> tuple[bytes, int]:
        """Read on from `data[at]`. Gives what to pass on, and where the reading stopped."""
        raise NotImplementedError

    def at_close(self) -> bytes | None:
        """What is left to pass on when the sender closes; `None` if that cuts the body short."""
        return None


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


class _Decoded:
    """What httptools has found. It is apart from its parser's owner, so that they form no cycle."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self.complete = False
        self.on_body = self.pieces.append

    def on_message_complete(self) -> None:
        self.complete = True


class _Chunked(Body):
    """httptools decodes the chunks. Their extensions and the trailers go no further."""

    def __init__(self, send_chunks: bool) -> None:
        self._send_chunks = send_chunks
        self._decoded = _Decoded()
        self._parser = httptools.HttpRequestParser(self._decoded)
        self._parser.feed_data(b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n")
        self.done = False

    def take(self, data: bytes, at: int) -> tuple[bytes, int]:
        decoded, view = self._decoded, memoryview(data)
        # httptools does not tell where a message ended, so it is fed up to each place where one
        # can: the end of a blank line, which may have begun in the previous read.
        end = data.find(b"\n", at, at + 2) + 1
        while at < len(data) and not decoded.complete:
            if end <= at:
                blank = data.find(b"\n\r\n", max(at - 1, 0))
                end = len(data) if blank < 0 else blank + 3
            try:
                self._parser.feed_data(view[at:end])
            except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
                raise BadMessage(f"a chunk is malformed: {error}") from None
            at = end
        content = b"".join(decoded.pieces)
        decoded.pieces.clear()
        self.done = decoded.complete
        if self._send_chunks:
            content = _chunk(content) + _LAST_CHUNK if self.done else _chunk(content)
        return content, at
