"""Following a request to its end, for charges that the response or its end corrects."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

from limitgate import headers
from limitgate.ticket import Ticket, by_response, slots
from limitgate.wsgi.environ import App, Environ, StartResponse


class Watched:
    """A response whose corrections land before the client can see it and ask again."""

    def __init__(self, ticket: Ticket, preflight: bool, start_response: StartResponse) -> None:
        self._ticket = ticket
        self._preflight = preflight
        self._start_response = start_response
        self._started = False
        self._unsent = -1
        self._body: Iterable[bytes] = ()

    def run(self, app: App, environ: Environ) -> Iterable[bytes]:
        try:
            self._body = body = app(environ, self._start)
        except BaseException as error:
            self._fail(error)
            raise
        self._close_body = getattr(body, "close", None)
        if not self._ticket.match.holds and self._started:
            return body
        wrapper = environ.get("wsgi.file_wrapper")
        if isinstance(wrapper, type) and isinstance(body, wrapper) and hasattr(body, "__dict__"):
            vars(body)["close"] = self.close  # The server must see its own class to use sendfile.
            return body
        return self

    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._body:
                self._unsent -= len(chunk)
                if self._unsent == 0:
                    self._ticket.settle(slots)
                yield chunk
        except BaseException as error:
            self._fail(error)
            raise
        self._ticket.settle(slots)

    def close(self) -> None:
        try:
            if self._close_body is not None:
                self._close_body()
        finally:
            self._ticket.settle(slots)

    def _start(
        self, status: str, lines: list[tuple[str, str]], *exc_info: Any, **named: Any
    ) -> Any:
        self._started = True
        self._unsent = headers.content_length(lines)
        header = functools.partial(headers.find, lines)
        self._ticket.settle(by_response(int(status[:3]), header, self._preflight))
        return self._start_response(status, lines, *exc_info, **named)

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, Exception) and not self._started:
            self._ticket.settle(by_response(500, lambda name: None, False))
        self._ticket.settle(slots)
