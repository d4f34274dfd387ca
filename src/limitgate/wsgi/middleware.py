"""The WSGI middleware."""

# Or the annotations of each inner function would be evaluated on every request.
from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

from limitgate.algorithms import WAIT, Verdict
from limitgate.decision import Decision, RateLimited, decision_of
from limitgate.door import ANSWERED, RAISED, Door, layers
from limitgate.headers import TEXT
from limitgate.limiter import Limiter
from limitgate.request.view import Request
from limitgate.responses import FAULTS, is_preflight
from limitgate.wsgi.environ import DECISION, App, Environ, StartResponse, read_environ, send_reply
from limitgate.wsgi.watch import Watched


class RateLimitMiddleware:
    """Limits the requests that reach `app`.

    Give it a `limiter`, or the fields and settings of one policy, such as `limit=100,
    window="1m"`. `skip(request)` lets a request by uncounted. `on_limited(request, decision)` may
    return a WSGI app, such as a Flask response, to answer a refusal.
    """

    def __init__(
        self,
        app: App,
        *,
        limiter: Limiter | None = None,
        skip: Callable[[Request], Any] | None = None,
        tier: Callable[[Request], Any] | None = None,
        on_limited: Callable[[Request, Decision], App | None] | None = None,
        **options: Any,
    ) -> None:
        self.app = app
        self._door = Door.around(app, TEXT, limiter, skip, tier, options)
        self.limiter = self._door.limiter
        self._on_limited = on_limited
        for layer in layers(app):
            # Flask would answer 500 itself before the exception came this far.
            if hasattr(layer, "error_handler_spec"):
                for kind in RAISED:
                    layer.error_handler_spec[None][None].setdefault(kind, self._flask_handler)

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        door, app = self._door, self.app
        peer, method = environ.get("REMOTE_ADDR"), environ["REQUEST_METHOD"]
        verdict = door.admit_plain(environ, peer, method, environ.get("PATH_INFO", ""))
        if verdict is None:
            app, verdict = self._admit(environ)
        elif verdict[WAIT]:
            return self._refuse(verdict, environ, start_response)
        else:
            environ[DECISION] = decision_of(verdict)

        def start_counted(status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> Any:
            if verdict is not None and ANSWERED not in environ:
                headers = door.rate_headers.added_to(headers, verdict)
            if exc_info is None:
                return start_response(status, headers)
            return start_response(status, headers, exc_info)

        try:
            return app(environ, start_counted)
        except RAISED as raised:
            return self._answer(raised, environ, start_response)

    def _admit(self, environ: Environ) -> tuple[App, Verdict | None]:
        """What answers a request, and the verdict whose figures are to be added to that."""
        door, request = self._door, read_environ(environ)
        try:
            ticket = door.admit(request)
        except FAULTS as fault:
            return functools.partial(self._answer, fault), None
        if ticket is None:
            return self.app, None
        if ticket.refused:
            return functools.partial(self._refuse, ticket.strictest), None
        environ[DECISION] = ticket.join(environ)
        preflight = request.method == "OPTIONS" and is_preflight(request)
        if preflight or ticket.match.watched:
            return Watched(self.app, ticket, preflight, door.rate_headers).run, None
        return self.app, ticket.shown

    def _refuse(
        self, verdict: Verdict, environ: Environ, start_response: StartResponse
    ) -> Iterable[bytes]:
        request = read_environ(environ)
        reply = self._door.refusal(request, verdict)
        if self._on_limited is not None and reply.status == 429:
            custom = self._on_limited(self._door.identified(request), decision_of(verdict))
            if custom is not None:
                customized = functools.partial(self._door.responder.customized, reply)
                return custom(
                    request.raw,
                    lambda status, lines, *rest: start_response(status, customized(lines), *rest),
                )
        return send_reply(reply, start_response)

    def _answer(
        self, raised: Exception, environ: Environ, start_response: StartResponse
    ) -> Iterable[bytes]:
        """Answer for one of `FAULTS`, or for a handler that raised one of `RAISED`."""
        environ[ANSWERED] = True
        if isinstance(raised, RateLimited):
            return self._refuse(raised.verdict, environ, start_response)
        return send_reply(self._door.responder.fault(read_environ(environ), raised), start_response)

    def _flask_handler(self, raised: Exception) -> App:
        return functools.partial(self._answer, raised)
