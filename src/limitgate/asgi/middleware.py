"""The ASGI middleware."""

import functools
from collections.abc import Callable
from typing import Any

from limitgate.algorithms import Verdict
from limitgate.asgi.messages import (
    STARTS,
    App,
    Message,
    Receive,
    Scope,
    Send,
    read_scope,
    send_reply,
)
from limitgate.asgi.watch import run_watched
from limitgate.decision import Decision, RateLimited, decision_of
from limitgate.door import RAISED, Door, layers
from limitgate.headers import LOWER_BYTES
from limitgate.limiter import Limiter
from limitgate.request.view import Pending, Request
from limitgate.responses import FAULTS, is_preflight
from limitgate.stores import operations
from limitgate.stores.local import leave_shared_memory
from limitgate.ticket import Ticket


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
        if scope["type"] != "http" and scope["type"] != "websocket":
            return await self.app(scope, receive, functools.partial(_send_lifespan, send))
        door, request = self._door, read_scope(scope)
        try:
            try:
                ticket = door.ticket(request)
            except Pending as pending:
                ticket = await self._ticket_once_resolved(request, pending)
            if ticket is not None:
                if ticket.store.remote:
                    verdict = await ticket.adecide()
                else:
                    verdict = ticket.decided(ticket.store.run(operations.decide, ticket.charges))
        except FAULTS as fault:
            await _take_handshake(scope, receive)
            return await send_reply(door.responder.fault(request, fault), scope, send)
        if ticket is not None:
            if ticket.refused:
                return await self._refuse(request, verdict, receive, send, handshake_taken=False)
            # In place: middleware further out reads the route and the state from this same scope.
            scope.setdefault("state", {})["rate_limit"] = ticket.join(scope, verdict)
        started = False

        async def send_counted(message: Message) -> None:
            nonlocal started
            if message["type"] in STARTS:
                started = True
                if ticket is not None and ticket.shown is not None:
                    headers = door.responder.counted(
                        request, message.get("headers", ()), ticket.shown
                    )
                    message = {**message, "headers": headers}
            await send(message)

        preflight = request.method == "OPTIONS" and is_preflight(request)
        try:
            if ticket is not None and (preflight or ticket.match.watched):
                await run_watched(self.app, ticket, preflight, scope, receive, send_counted)
            else:
                await self.app(scope, receive, send_counted)
        except RAISED as raised:
            if started:
                raise
            await self._answer(raised, scope, receive, send)

    async def _ticket_once_resolved(self, request: Request, pending: Pending) -> Ticket | None:
        while True:
            await pending.resolve()
            try:
                return self._door.ticket(request)
            except Pending as another:
                pending = another

    async def _refuse(
        self,
        request: Request,
        verdict: Verdict,
        receive: Receive,
        send: Send,
        handshake_taken: bool,
    ) -> None:
        reply = self._door.refusal(request, verdict)
        custom = None
        if self._on_limited is not None and reply.status == 429:
            custom = self._on_limited(request, decision_of(verdict))
            if hasattr(custom, "__await__"):
                custom = await custom
        if custom is None or request.raw["type"] == "websocket":
            if not handshake_taken:
                await _take_handshake(request.raw, receive)
            return await send_reply(reply, request.raw, send)

        async def send_customized(message: Message) -> None:
            if message["type"] in STARTS:
                headers = self._door.responder.customized(reply, message.get("headers", ()))
                message = {**message, "headers": headers}
            await send(message)

        await custom(request.raw, receive, send_customized)

    async def _answer(self, raised: Exception, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer for a handler that raised one of `RAISED`."""
        request = self._door.after_raise(read_scope(scope))
        if isinstance(raised, RateLimited):
            await self._refuse(request, raised.verdict, receive, send, handshake_taken=True)
        else:
            await send_reply(self._door.responder.fault(request, raised), scope, send)

    async def _starlette_handler(self, connection: object, raised: Exception) -> App:
        return functools.partial(self._answer, raised)


async def _take_handshake(scope: Scope, receive: Receive) -> None:
    if scope["type"] == "websocket":
        await receive()


async def _send_lifespan(send: Send, message: Message) -> None:
    if message["type"] == "lifespan.shutdown.complete":
        leave_shared_memory()  # uvicorn ends by raising its signal again, which skips `atexit`.
    await send(message)
