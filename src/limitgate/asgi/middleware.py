"""The ASGI middleware."""

# Or the annotations of each inner function would be evaluated on every request.
from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from limitgate.algorithms import WAIT, Verdict
from limitgate.asgi.messages import (
    STARTS,
    App,
    Message,
    Receive,
    Scope,
    Send,
    below,
    read_scope,
    send_reply,
)
from limitgate.asgi.watch import run_watched
from limitgate.decision import Decision, RateLimited, decision_of
from limitgate.door import ANSWERED, RAISED, Door, layers
from limitgate.headers import LOWER_BYTES
from limitgate.limiter import Limiter
from limitgate.request.view import Pending, Request
from limitgate.responses import FAULTS, is_preflight
from limitgate.stores.local import leave_shared_memory


class RateLimitMiddleware:
    """Limits the requests and WebSocket handshakes that reach `app`.

    Give it a `limiter`, or the fields and settings of one policy, such as `limit=100,
    window="1m"`. `skip(request)` lets a request by uncounted. `on_limited(request, decision)` may
    return an ASGI app, such as a Starlette response, to answer a refusal.
    """

    def __init__(
        self,
        app: App,
        *,
        limiter: Limiter | None = None,
        skip: Callable[[Request], Any] | None = None,
        tier: Callable[[Request], Any] | None = None,
        on_limited: Callable[[Request, Decision], Any] | None = None,
        **options: Any,
    ) -> None:
        self.app = app
        self._door = Door.around(app, LOWER_BYTES, limiter, skip, tier, options)
        self.limiter = self._door.limiter
        self._on_limited = on_limited
        for layer in layers(app):
            # Starlette would answer 500 itself before the exception came this far.
            if hasattr(layer, "add_exception_handler") and hasattr(layer, "middleware_stack"):
                for kind in RAISED:
                    layer.exception_handlers.setdefault(kind, self._starlette_handler)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        door, app, verdict = self._door, self.app, None
        if scope["type"] == "http":
            client, path = scope.get("client"), scope["path"]
            if scope.get("root_path"):
                path = below(scope["root_path"], path)
            verdict = door.admit_plain(scope, client and client[0], scope["method"], path)
        elif scope["type"] != "websocket":
            return await app(scope, receive, functools.partial(_send_lifespan, send))
        if verdict is None:
            app, verdict = await self._admit(scope, receive)
        elif verdict[WAIT]:
            return await self._refuse(verdict, scope, receive, send)
        else:
            # In place: middleware further out reads the route and the state from this same scope.
            scope.setdefault("state", {})["rate_limit"] = decision_of(verdict)
        started = False

        async def send_counted(message: Message) -> None:
            nonlocal started
            if not started and message["type"] in STARTS:
                started = True
                if verdict is not None and ANSWERED not in scope:
                    headers = door.rate_headers.added_to(message.get("headers", ()), verdict)
                    message = {**message, "headers": headers}
            await send(message)

        try:
            await app(scope, receive, send_counted)
        except RAISED as raised:
            if started:
                raise
            await self._answer(raised, scope, receive, send)

    async def _admit(self, scope: Scope, receive: Receive) -> tuple[App, Verdict | None]:
        """What answers a request, and the verdict whose figures are to be added to that."""
        door, request = self._door, read_scope(scope)
        try:
            while True:
                try:
                    ticket = door.admit(request, False)
                    break
                except Pending as pending:
                    await pending.resolve()
            if ticket is None:
                return self.app, None
            if not ticket.verdicts:
                await ticket.adecide()
        except FAULTS as fault:
            await _take_handshake(scope, receive)
            return functools.partial(self._answer, fault), None
        if ticket.refused:
            await _take_handshake(scope, receive)
            return functools.partial(self._refuse, ticket.strictest), None
        scope.setdefault("state", {})["rate_limit"] = ticket.join(scope)
        preflight = request.method == "OPTIONS" and is_preflight(request)
        if preflight or ticket.match.watched:
            return functools.partial(
                run_watched, self.app, ticket, preflight, door.rate_headers
            ), None
        return self.app, ticket.shown

    async def _refuse(self, verdict: Verdict, scope: Scope, receive: Receive, send: Send) -> None:
        request = read_scope(scope)
        reply = self._door.refusal(request, verdict)
        custom = None
        if self._on_limited is not None and reply.status == 429:
            custom = self._on_limited(self._door.identified(request), decision_of(verdict))
            if hasattr(custom, "__await__"):
                custom = await custom
        if custom is None or scope["type"] == "websocket":
            return await send_reply(reply, scope, send)

        async def send_customized(message: Message) -> None:
            if message["type"] in STARTS:
                headers = self._door.responder.customized(reply, message.get("headers", ()))
                message = {**message, "headers": headers}
            await send(message)

        await custom(scope, receive, send_customized)

    async def _answer(self, raised: Exception, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer for one of `FAULTS`, or for a handler that raised one of `RAISED`."""
        scope[ANSWERED] = True
        if isinstance(raised, RateLimited):
            await self._refuse(raised.verdict, scope, receive, send)
        else:
            await send_reply(self._door.responder.fault(read_scope(scope), raised), scope, send)

    async def _starlette_handler(self, connection: object, raised: Exception) -> App:
        return functools.partial(self._answer, raised)


async def _take_handshake(scope: Scope, receive: Receive) -> None:
    if scope["type"] == "websocket":
        await receive()


async def _send_lifespan(send: Send, message: Message) -> None:
    if message["type"] == "lifespan.shutdown.complete":
        leave_shared_memory()  # uvicorn ends by raising its signal again, which skips `atexit`.
    await send(message)
