"""The WSGI middleware."""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any

from limitgate.algorithms import Verdict
from limitgate.decision import Decision, RateLimited, decision_of
from limitgate.door import RAISED, Door, layers
from limitgate.headers import TEXT
from limitgate.limiter import Limiter
from limitgate.request.view import Request
from limitgate.responses import FAULTS, is_preflight
from limitgate.stores import operations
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
        door, request = self._door, read_environ(environ)
        try:
            if (ticket := door.ticket(request)) is not None:
                verdict = ticket.decided(ticket.store.run(operations.decide, ticket.charges))
        except FAULTS as fault:
            return send_reply(door.responder.fault(request, fault), start_response)
        if ticket is not None:
            if ticket.refused:
                return self._refuse(request, verdict, start_response)
            environ[DECISION] = ticket.join(environ, verdict)
        started = False

        def start_counted(
            status: str, headers: list[tuple[str, str]], *exc_info: Any, **named: Any
        ) -> Any:
            nonlocal started
            started = True
            if ticket is not None and ticket.shown is not None:
                headers = door.responder.counted(request, headers, ticket.shown)
            return start_response(status, headers, *exc_info, **named)

        preflight = request.method == "OPTIONS" and is_preflight(request)
        try:
            if ticket is not None and (preflight or ticket.match.watched):
                return Watched(ticket, preflight, start_counted).run(self.app, environ)
            return self.app(environ, start_counted)
        except RAISED as raised:
            again = (sys.exc_info(),) if started else ()
            return self._answer(raised, environ, lambda *head: start_response(*head, *again))

    def _refuse(
        self, request: Request, verdict: Verdict, start_response: StartResponse
    ) -> Iterable[bytes]:
        reply = self._door.refusal(request, verdict)
        if self._on_limited is not None and reply.status == 429:
            custom = self._on_limited(request, decision_of(verdict))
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
        """Answer for a handler that raised one of `RAISED`."""
        request = self._door.after_raise(read_environ(environ))
        if isinstance(raised, RateLimited):
            return self._refuse(request, raised.verdict, start_response)
        return send_reply(self._door.responder.fault(request, raised), start_response)

    def _flask_handler(self, raised: Exception) -> App:
        return functools.partial(self._answer, raised)
