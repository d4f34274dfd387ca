"""One adapter's part in a WSGI request: it sees the response, and answers in place of the app."""

import functools
from collections.abc import Iterable
from typing import Any, Final

from limitgate._core.errors import BodyNeeded, ClientLeft, HandledError
from limitgate._core.results import decision_of
from limitgate._engine.steps import run_blocking
from limitgate._http import headers
from limitgate._http.context import NO_RESPONSE, open_context, open_context_in
from limitgate._http.guard import Guard
from limitgate._http.headers import TEXT, Lines
from limitgate._http.uploads import Upload
from limitgate.wsgi import uploads
from limitgate.wsgi.answers import answer
from limitgate.wsgi.bodies import Body, begun, close, is_file
from limitgate.wsgi.environ import DECISION, App, Environ, StartResponse, read_environ

_ANY_STATUS: Final = 200


class Exchange:
    """The server gets a head only once the app has returned, or has written to the body.

    Until then a refusal can replace it without `exc_info`, after which gunicorn sends the header
    lines of both.
    """

    def __init__(self, environ: Environ, start_response: StartResponse) -> None:
        context = open_context_in(environ)
        self._completes = context is None
        if context is None:
            context = open_context(environ, TEXT)
        self.context = context
        self._environ = environ
        self._start_response = start_response
        #: The status, lines and `exc_info` that the server has yet to get.
        self._head: tuple[str, Any, Any] | None = None
        self._started = False

    def run(self, app: App, guard: Guard, request: Any = None) -> Iterable[bytes]:
        """Serve the request with `app`, unless `guard` turns it away."""
        try:
            request = read_environ(self._environ) if request is None else request
            steps = guard.steps(request, self.context, None, None)
            if steps is not None:
                run_blocking(steps)
        except BodyNeeded as needed:
            return self._run_with_body(app, guard, needed.request)
        except HandledError as fault:
            return self._turn_away(fault)
        if self.context.refusal is not None:
            return self._turn_away(self.context.refusal)
        if self.context.verdict is not None:
            self._environ[DECISION] = decision_of(self.context.verdict)
        return self.serve(app)

    def _run_with_body(self, app: App, guard: Guard, request: Any) -> Iterable[bytes]:
        with Upload(request, self.context) as upload:
            if not uploads.read_body(upload, self._environ):
                return self._turn_away(ClientLeft())
            return self.run(functools.partial(uploads.serve_admitted, app, upload), guard, request)

    def _turn_away(self, cause: Any) -> Iterable[bytes]:
        return self.serve(functools.partial(answer, cause, True))

    def serve(self, app: App, may_answer: bool = True) -> Iterable[bytes]:
        body = None
        try:
            body = app(self._environ, self.start_response)
            if self._head is None and not self._started:
                body = begun(body)  # A generator has yet to call `start_response`.
            self._send_head()
        except BaseException as error:
            close(body)
            if may_answer and not self._started and isinstance(error, HandledError):
                return self.serve(functools.partial(answer, error, False), False)
            if self._completes:
                Body(self.context).end(NO_RESPONSE if self._started else 500)
            raise
        if not (self._completes and self.context.holds_slots):
            return body
        watched = Body(self.context, body)
        return watched.as_file() if is_file(body, self._environ) else watched

    def start_response(self, status: str, lines: Lines, exc_info: Any = None) -> Any:
        self._head = status, lines, exc_info
        if self._started:
            self._send_head()
        return self

    def __call__(self, chunk: bytes) -> None:
        """This is WSGI's `write`, which few apps use, so none pays for a method object."""
        self._send_head()
        if self._completes:
            Body(self.context).pass_on(chunk)
        self._write(chunk)

    def _send_head(self) -> None:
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
        code = int(status[:3]) if context.heeds_response or status[0] != "2" else _ANY_STATUS
        lines = context.complete(code, lines, context.unsent == 0)
        context.settle()
        return lines
