"""One door's part in a WSGI request: it sees the response, and answers in place of the app."""

import functools
import sys
from collections.abc import Iterable
from typing import Any, Final

from limitgate._core.decision import decision_of
from limitgate._http import headers
from limitgate._http.context import CONTEXT, NO_RESPONSE, Context, open_context_in
from limitgate._http.guard import ANSWERABLE, Guard
from limitgate._http.headers import TEXT, Lines
from limitgate.wsgi.answers import answer
from limitgate.wsgi.bodies import END, Body, Resumed, is_file
from limitgate.wsgi.environ import DECISION, App, Environ, StartResponse, read_environ

_ANY_STATUS: Final = 200


class Exchange:
    """The server gets a head only once the app has made the first chunk of its body.

    Until then a refusal can replace it without `exc_info`, after which gunicorn sends the header
    lines of both.
    """

    __slots__ = (
        "_completes",
        "_environ",
        "_has_sent",
        "_head",
        "_start_response",
        "_started",
        "_write",
        "context",
    )

    def __init__(self, environ: Environ, start_response: StartResponse, takes_over: bool) -> None:
        """`takes_over` completes a context that a route limit has opened."""
        context = open_context_in(environ)
        self._completes = context is None or takes_over
        if context is None:
            context = environ[CONTEXT] = Context(TEXT)
        self.context = context
        self._environ = environ
        self._start_response = start_response
        #: The status, lines and `exc_info` that the server has yet to get.
        self._head: tuple[str, Any, Any] | None = None
        self._started = self._has_sent = False

    def run(self, app: App, guard: Guard) -> Iterable[bytes]:
        """Serve the request with `app`, unless `guard` turns it away."""
        try:
            guard.admit(read_environ(self._environ), self.context)
        except ANSWERABLE as fault:
            return self._turn_away(fault)
        if self.context.refusal is not None:
            return self._turn_away(self.context.refusal)
        if self.context.verdict is not None:
            self._environ[DECISION] = decision_of(self.context.verdict)
        return self._serve(app, True)

    def run_lazily(self, app: App) -> Iterable[bytes]:
        """Serve the request, and leave it to the server to ask for the first chunk."""
        try:
            return Stream(self, app(self._environ, self.start_response))
        except BaseException:
            self.fail()
            raise

    def _turn_away(self, cause: Any) -> Iterable[bytes]:
        return self._serve(functools.partial(answer, cause, True), True)

    def _serve(self, app: App, may_answer: bool) -> Iterable[bytes]:
        body = None
        try:
            body = app(self._environ, self.start_response)
            if isinstance(body, list) or is_file(body, self._environ):
                return self._whole(body)
            return self._begun(body)
        except BaseException as error:
            if may_answer and isinstance(error, ANSWERABLE):
                return self._serve(functools.partial(self._instead_of, body, error), False)
            self.fail()
            getattr(body, "close", _do_nothing)()
            raise

    def _whole(self, body: Iterable[bytes]) -> Iterable[bytes]:
        """For a body that runs none of the app's code."""
        self.send_head()
        if not self._must_watch():
            return body
        stream = Stream(self, body)
        return stream if isinstance(body, list) else stream.as_file()

    def _begun(self, body: Iterable[bytes]) -> Iterable[bytes]:
        """Once a byte is on its way, no refusal can take the response's place."""
        rest = iter(body)
        first: Any = next(rest, END)
        self.send_head()
        resumed = Resumed(() if first is END else (first,), rest)
        resumed.close = getattr(body, "close", _do_nothing)
        return resumed if first and not self._must_watch() else Stream(self, resumed)

    def _must_watch(self) -> bool:
        return not self._started or (self._completes and self.context.holds_slots)

    def _instead_of(self, body: Any, raised: Exception, *_: Any) -> Iterable[bytes]:
        getattr(body, "close", _do_nothing)()
        return self.answer(raised)

    def start_response(self, status: str, lines: Lines, exc_info: Any = None) -> Any:
        self._head = status, lines, exc_info
        if self._started:
            self.send_head()
        return self

    def __call__(self, chunk: bytes) -> None:
        """This is WSGI's `write`, which few apps use, so none pays for a method object."""
        self.pass_on(chunk)
        self._write(chunk)

    def send_head(self) -> None:
        if self._head is None:
            return
        status, lines, exc_info = self._head
        self._head = None
        if self._completes:
            lines = self._completed(status, lines if type(lines) is list else list(lines))
        if exc_info is None:
            self._write = self._start_response(status, lines)
        else:
            self._write = self._start_response(status, lines, exc_info)
        self._started = True

    def _completed(self, status: str, lines: Lines) -> Lines:
        context = self.context
        if context.holds_slots:
            is_head = self._environ["REQUEST_METHOD"] == "HEAD"
            context.unsent = 0 if is_head else headers.content_length(lines)
        code = int(status[:3]) if context.heeds_response else _ANY_STATUS
        lines = context.complete(code, lines, context.unsent == 0)
        context.settle()
        return lines

    def pass_on(self, chunk: bytes) -> None:
        self.send_head()
        if len(chunk):
            self._has_sent = True
        if self._completes:
            self.context.count_down(len(chunk))
            self.context.settle()

    def answer(self, raised: Any) -> Iterable[bytes]:
        """The body that takes the place of the app's, unless some of that has gone out."""
        if self._has_sent:
            raise raised
        exc_info = sys.exc_info() if self._started else None
        return answer(
            raised,
            False,
            self._environ,
            lambda *head: self.start_response(head[0], head[1], exc_info),
        )

    def fail(self) -> None:
        self.end(NO_RESPONSE if self._started else 500)

    def end(self, status: int) -> None:
        if self._completes:
            self.context.end(status)
            self.context.settle()


def _do_nothing() -> None:
    """In place of the `close` that a body lacks."""


class Stream(Body):
    """A body whose head is yet to go out, that may yet be refused, or that holds slots."""

    def __init__(self, exchange: Exchange, chunks: Any) -> None:
        Body.__init__(self, exchange.context, chunks)
        self._exchange = exchange

    def take(self) -> Any:
        try:
            chunk = Body.take(self)
        except ANSWERABLE as raised:
            self._rest = iter(self._exchange.answer(raised))
            chunk = Body.take(self)
        except Exception:
            self._exchange.fail()
            raise
        if chunk is END:
            self._exchange.send_head()
        return chunk

    def pass_on(self, chunk: bytes) -> None:
        self._exchange.pass_on(chunk)

    def end(self, status: int) -> None:
        self._exchange.end(status)


class Guarded:
    """An app behind a guard. The middleware inherits this, so that its call is compiled too."""

    app: App
    _guard: Guard
    _is_hooked: bool

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        assert self._guard is not None, "RateLimitMiddleware.__init__ has not run"
        if not self._is_hooked:
            self._hook()
            self._is_hooked = True
        return Exchange(environ, start_response, False).run(self.app, self._guard)

    def _hook(self) -> None:
        """Called before the first request, when the app is complete."""
