"""WSGI bodies around those of apps."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, Final

from limitgate._http.context import NO_RESPONSE, Context

#: A server closes its own file only after the last byte, when a quick client has already asked
#: again. So a file of up to this size is sent like any other body.
_SHORT_FILE_BYTES: Final = 65_536


class Resumed(itertools.chain[bytes]):
    """A body whose first chunk has been taken, and put back. It is closed as the app's is."""

    __slots__ = ("close",)
    close: Any


def begun(body: Iterable[bytes]) -> Iterable[bytes]:
    """Run a body up to its first chunk."""
    rest = iter(body)
    resumed = Resumed(tuple(itertools.islice(rest, 1)), rest)
    resumed.close = lambda: close(body)
    return resumed


def close(body: Any) -> None:
    if hasattr(body, "close"):
        body.close()


class Body:
    """Ends a request just before the last of its body goes out, or when that is closed."""

    def __init__(self, context: Context, chunks: Any = ()) -> None:
        self._context = context
        self._chunks = chunks
        self._close = getattr(chunks, "close", None)
        self._rest: Iterator[Any] | None = None

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        try:
            if self._rest is None:
                self._rest = iter(self._chunks)
            chunk = next(self._rest)
        except BaseException:
            self.end(NO_RESPONSE)
            raise
        self.pass_on(chunk)
        return chunk

    def close(self) -> None:
        try:
            if self._close is not None:
                self._close()
        finally:
            self.end(NO_RESPONSE)

    def is_short(self) -> bool:
        return 0 <= self._context.unsent <= _SHORT_FILE_BYTES

    def as_file(self) -> Any:
        """The file that this wraps, made to end the request. Servers send only their own fast."""
        if self.is_short() or not hasattr(self._chunks, "__dict__"):
            return self
        vars(self._chunks)["close"] = self.close
        return self._chunks

    def pass_on(self, chunk: bytes) -> None:
        self._context.count_down(len(chunk))
        self._context.settle()

    def end(self, status: int) -> None:
        self._context.end(status)
        self._context.settle()


def is_file(body: object, environ: Any) -> bool:
    """Whether a body comes from the server's `wsgi.file_wrapper`."""
    wrapper = dict.get(environ, "wsgi.file_wrapper")
    if wrapper is None:
        return False
    return isinstance(body, wrapper) if isinstance(wrapper, type) else hasattr(body, "read")
