"""Following a request to its end, for charges that the response or its end corrects."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

from limitgate import headers
from limitgate.door import ANSWERED
from limitgate.headers import RateHeaders
from limitgate.ticket import Ticket, by_failure, by_response, slots
from limitgate.wsgi.environ import App, Environ, StartResponse


class Watched:
    """A response whose corrections land before the client can see it and ask again."""

    def __init__(
        self, app: App, ticket: Ticket, preflight: bool, rate_headers: RateHeaders[str]
    ) -> None:
        self._app = app
        self._ticket = ticket
        self._preflight = preflight
        self._rate_headers = rate_headers
        self._started = False
        self._unsent = -1

    def run(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        try:
            start = functools.partial(self._start, environ, start_response)
            self._body = body = self._app(environ, start)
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
        self,
        environ: Environ,
        start_response: StartResponse,
        status: str,
        lines: list[tuple[str, str]],
        exc_info: Any = None,
    ) -> Any:
        ticket, self._started = self._ticket, True
        self._unsent = headers.content_length(lines)
        header = functools.partial(headers.find, lines)
        ticket.settle(by_response(int(status[:3]), header, self._preflight))
        if ticket.shown is not None and ANSWERED not in environ:
            lines = self._rate_headers.added_to(lines, ticket.shown)
        return start_response(status, lines, exc_info)

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, Exception) and not self._started:
            self._ticket.settle(by_failure(error))
        self._ticket.settle(slots)
