"""One door's part in a WSGI request: it sees the response, and answers in place of the app."""

import functools
import sys
from collections.abc import Iterable, Iterator
from typing import Any, Final

from limitgate._core.decision import decision_of
from limitgate._http import headers
from limitgate._http.context import CONTEXT, NO_RESPONSE, Context, open_context_in
from limitgate._http.guard import ANSWERABLE, Cause, Guard
from limitgate._http.headers import TEXT, Lines
from limitgate.wsgi.answers import answer
from limitgate.wsgi.environ import DECISION, App, Environ, StartResponse, read_environ

_ANY_STATUS: Final = 200
_END: Final = object()


class Body:
    """Ends a request just before the last of its body goes out, or when that is closed."""

    def __init__(self, context: Context, chunks: Any = (), length: int = -1) -> None:
        self.context, self._unsent, self._completes = context, length, True
        self._wrap(chunks)

    def _wrap(self, chunks: Any) -> None:
        self._chunks = chunks
        self._close = getattr(chunks, "close", None)
        self._rest: Iterator[Any] | None = None

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        try:
            chunk = self.take()
        except BaseException:
            self.end(NO_RESPONSE)
            raise
        if chunk is _END:
            self.end(NO_RESPONSE)
            raise StopIteration
        self.pass_on(chunk)
        return chunk

    def take(self) -> Any:
        """The next chunk, or `_END`."""
        if self._rest is None:
            self._rest = iter(self._chunks)
        return next(self._rest, _END)

    def close(self) -> None:
        try:
            if self._close is not None:
                self._close()
        finally:
            self.end(NO_RESPONSE)

    def pass_on(self, chunk: bytes) -> None:
        self._unsent -= len(chunk)
        if self._unsent == 0:
            self.end(NO_RESPONSE)

    def end(self, status: int) -> None:
        if self._completes:
            self.context.end(status)
            self.context.settle()


class Exchange(Body):
    """The server gets a head only once the app has made the first chunk of its body.

    Until then a refusal can replace it without `exc_info`, after which gunicorn sends the header
    lines of both.
    """

    def __init__(
        self, environ: Environ, start_response: StartResponse, takes_over: bool = False
    ) -> None:
        """`takes_over` completes a context that a route limit has opened."""
        self.fill(environ, start_response, takes_over)

    def fill(self, environ: Environ, start_response: StartResponse, takes_over: bool) -> None:
        context = open_context_in(environ)
        self._completes = context is None or takes_over
        if context is None:
            context = environ[CONTEXT] = Context(TEXT)
        self.context, self._unsent, self._close = context, -1, None
        self._first: Any = _END
        self._environ = environ
        self._start_response = start_response
        #: That of a head which the server has yet to get.
        self._status: str | None = None
        #: The server's `write`, once it has the head.
        self._write: Any = None
        self._started = self._has_sent = False

    def run(self, app: App, guard: Guard) -> Iterable[bytes]:
        """Serve the request with `app`, unless `guard` turns it away."""
        try:
            cause: Cause | None = guard.admit(read_environ(self._environ), self.context)
        except ANSWERABLE as fault:
            cause = fault
        if cause is not None:
            app = functools.partial(answer, cause, True)
        elif self.context.verdict is not None:
            self._environ[DECISION] = decision_of(self.context.verdict)
        return self._serve(app)

    def _serve(self, app: App) -> Iterable[bytes]:
        try:
            try:
                body = self._begin(app(self._environ, self.start_response))
            except ANSWERABLE as raised:
                body = self._begin_anew(raised)
            self._send_head()
        except BaseException:
            self._fail()
            self.close()
            raise
        holds_slots = self._completes and self.context.holds_slots
        if isinstance(body, list) and self._started and not holds_slots:
            return body
        return self._file(body, holds_slots) if self._is_a_file else self

    def _file(self, body: Iterable[bytes], holds_slots: bool) -> Iterable[bytes]:
        """The server uses sendfile only for its own object."""
        if holds_slots:
            if not hasattr(body, "__dict__"):
                return self
            vars(body)["close"] = self.close
        return body

    def run_lazily(self, app: App) -> Iterable[bytes]:
        """`run`, which leaves it to the server to ask for the first chunk."""
        try:
            self._wrap(app(self._environ, self.start_response))
        except BaseException:
            self._fail()
            raise
        return self

    def start_response(self, status: str, lines: Lines, exc_info: Any = None) -> Any:
        self._status, self._lines, self._exc_info = status, lines, exc_info
        if self._started:
            self._send_head()
        return self

    def __call__(self, chunk: bytes) -> None:
        """This is WSGI's `write`, which few apps use, so none pays for a method object."""
        self.pass_on(chunk)
        self._write(chunk)

    def take(self) -> Any:
        chunk, self._first = self._first, _END
        if chunk is not _END:
            return chunk
        try:
            chunk = Body.take(self)
        except ANSWERABLE as raised:
            self._rest = iter(self._answer(raised))
            chunk = Body.take(self)
        except Exception:
            self._fail()
            raise
        if chunk is _END:
            self._send_head()
        return chunk

    def pass_on(self, chunk: bytes) -> None:
        self._send_head()
        if len(chunk):
            self._has_sent = True
        if self._unsent >= 0:
            Body.pass_on(self, chunk)

    def _begin(self, body: Iterable[bytes]) -> Iterable[bytes]:
        self._wrap(body)
        self._is_a_file = not isinstance(body, list) and self._is_file(body)
        if not isinstance(body, list) and not self._is_a_file:
            self._first = Body.take(self)
        return body

    def _begin_anew(self, raised: Exception) -> Iterable[bytes]:
        if self._close is not None:
            self._close()
        return self._begin(self._answer(raised))

    def _fail(self) -> None:
        self.end(NO_RESPONSE if self._started else 500)

    def _answer(self, raised: Exception) -> Iterable[bytes]:
        if self._has_sent:
            raise raised
        exc_info = sys.exc_info() if self._started else None
        return answer(
            raised,
            False,
            self._environ,
            lambda *head: self.start_response(head[0], head[1], exc_info),
        )

    def _send_head(self) -> None:
        if self._status is None:
            return
        status, lines, exc_info = self._status, self._lines, self._exc_info
        self._status = self._exc_info = None
        if self._completes:
            if type(lines) is not list:
                lines = list(lines)
            if self.context.holds_slots:
                is_head = self._environ["REQUEST_METHOD"] == "HEAD"
                self._unsent = 0 if is_head else headers.content_length(lines)
            code = int(status[:3]) if self.context.heeds_response else _ANY_STATUS
            lines = self.context.complete(code, lines, self._unsent == 0)
            self.context.settle()
        if exc_info is None:
            self._write = self._start_response(status, lines)
        else:
            self._write = self._start_response(status, lines, exc_info)
        self._started = True

    def _is_file(self, body: object) -> bool:
        wrapper = dict.get(self._environ, "wsgi.file_wrapper")
        return isinstance(body, wrapper) if isinstance(wrapper, type) else hasattr(body, "read")


class Guarded:
    """An app behind a guard. The middleware inherits this, so that its call is compiled too."""

    app: App
    _guard: Guard
    _is_hooked: bool

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        if not self._is_hooked:
            self._hook()
            self._is_hooked = True
        return _exchange(environ, start_response).run(self.app, self._guard)

    def _hook(self) -> None:
        """Called before the first request, when the app is complete."""


def _exchange(environ: Environ, start_response: StartResponse) -> Exchange:
    exchange = Exchange.__new__(Exchange)
    exchange.fill(environ, start_response, False)
    return exchange
