# cython: binding=False
"""One adapter's part in an ASGI request: it sees the response, and answers in place of the app.

What must be awaited is given to the caller, which is `running.py`.
"""

import functools
import sys
from collections.abc import Awaitable, Callable
from typing import Any

from limitgate._core import loops
from limitgate._core.decision import Decision
from limitgate._core.errors import BodyNeeded, HandledError
from limitgate._core.results import decision_of
from limitgate._engine.steps import Steps, run_async
from limitgate._http import headers
from limitgate._http.context import NO_RESPONSE, open_context, open_context_in, without_file_handoff
from limitgate._http.guard import Cause, Guard
from limitgate._http.headers import LOWER_BYTES
from limitgate._http.uploads import Upload
from limitgate.asgi import uploads
from limitgate.asgi.answers import answer, code_for, handled_in
from limitgate.asgi.listener import Listener
from limitgate.asgi.messages import (
    STARTS,
    App,
    Message,
    Receive,
    Scope,
    Send,
    count_down,
    read_scope,
)

#: Where a scope holds the exchange of an app that has no guard, for the limits inside it.
EXCHANGE = "limitgate.exchange"

# Litestar closes a WebSocket with this for any exception, and asks no handler.
_LITESTAR_CRASH = 4500


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send, is_socket: bool) -> None:
        self._is_socket = is_socket
        self._receive = receive
        self._send = send
        self._listener: Listener | None = None
        self._offered_in: Scope | None = None
        self._started = False
        context = open_context_in(scope)
        self._completes = context is None
        if context is None:
            context = open_context(scope, LOWER_BYTES)
        self.context = context

    def show(self, scope: Any) -> Decision | None:
        """Give the app an admitted request's decision."""
        if self.context.verdict is None:
            return None
        if self.context.holds_slots:
            without_file_handoff(scope)
        # In place: middleware further out reads the route and the state from this same scope.
        state: Any = dict.get(scope, "state")
        if state is None:
            state = scope["state"] = {}
        decision = state["rate_limit"] = decision_of(self.context.verdict)
        return decision

    def start(
        self, app: App, scope: Scope, send: Send, guard: Guard, request: Any = None
    ) -> Awaitable[None]:
        """Serve the request with `app`, unless `guard` turns it away."""
        try:
            request = read_scope(scope) if request is None else request
            steps = guard.steps(request, self.context, None, self)
        except HandledError as fault:
            return self._on_fault(fault, app, scope, send)
        if steps is not None:
            return self._call_after(steps, app, scope, send)
        return self._call(app, scope, send)

    def offer_in(self, scope: Scope) -> None:
        """Let the route limits further in find this, until it is closed."""
        self._offered_in = scope
        scope[EXCHANGE] = self

    async def _call_after(self, steps: Steps, app: App, scope: Scope, send: Send) -> None:
        try:
            await run_async(steps)
        except HandledError as fault:
            await self._on_fault(fault, app, scope, send)
        else:
            await self._call(app, scope, send)

    def _call(self, app: App, scope: Scope, send: Send) -> Awaitable[None]:
        if self.context.refusal is not None:
            return self._turn_away(self.context.refusal, scope, send)
        self.show(scope)
        return app(scope, self._receive if self._listener is None else self._listener.receive, send)

    async def _on_fault(self, fault: HandledError, app: App, scope: Scope, send: Send) -> None:
        if not isinstance(fault, BodyNeeded):
            return await self._turn_away(fault, scope, send)
        with Upload(fault.request, self.context) as upload:
            self._receive = await uploads.read_body(upload, self._receive)
            app = functools.partial(uploads.serve_admitted, app, upload)
            await self.start(app, scope, send, self.context.guard, upload.request)

    async def _turn_away(self, cause: Cause, scope: Scope, send: Send) -> None:
        if self._is_socket:
            await self._receive()  # The handshake.
        await answer(cause, True, scope, self.receive, send)

    def answer_for(self, error: Exception, scope: Scope, send: Send) -> Awaitable[None] | None:
        """`None` if what the app has raised is not ours, or comes too late for an answer."""
        raised = handled_in(error)
        if raised is None or (self._started and not self._is_socket):
            return None
        if self._started:
            return send({"type": "websocket.close", "code": code_for(raised)})
        return answer(raised, False, scope, self.receive, send)

    def close(self, has_failed: bool) -> tuple[Awaitable[object], ...]:
        if self._listener is not None:
            self._listener.stop()
        if self._offered_in is not None:
            self._offered_in.pop(EXCHANGE, None)
        if not self._completes:
            return ()
        self.context.is_open = False
        self.context.end(500 if has_failed and not self._started else NO_RESPONSE)
        return self.context.start_settling()

    def watch(self, scope: Scope, wake: Callable[[], None]) -> Callable[[], bool]:
        """Have a waiting request woken if its client leaves. Gives the test for that."""
        if self._is_socket or not loops.on_asyncio():
            return bool
        self._listener = self._listener or Listener(scope, self._receive)
        self._listener.gone.add_done_callback(lambda _: wake())
        return self._listener.gone.done

    async def receive(self) -> Message:
        return await (self._receive if self._listener is None else self._listener.receive)()

    def pass_on(self, message: Any) -> Any:
        """Send a message of the app's. Gives what to await."""
        if not self._started and message["type"] in STARTS:
            message = self._begin(message)
        elif self._is_socket:
            message = _with_our_code(message)
        elif self._completes and self.context.holds_slots:
            count_down(self.context, message)
        settling = self.context.start_settling()
        return self._send_after(settling, message) if settling else self._send(message)

    async def _send_after(self, settling: Any, message: Message) -> None:
        for each in settling:
            await each
        await self._send(message)

    def _begin(self, start: Any) -> Any:
        """The head that the server is to get."""
        context, lines = self.context, dict.get(start, "headers", ())
        if type(lines) is not list:
            lines = list(lines)  # An iterator can be read only once.
        self._started = True
        if self._completes:
            if context.holds_slots:
                context.unsent = headers.content_length(lines)
            lines = context.complete(dict.get(start, "status", 101), lines, False)
        head = {**start}
        head["headers"] = lines
        return head


def _with_our_code(message: Message) -> Message:
    if message.get("code") != _LITESTAR_CRASH:
        return message
    return {**message, "code": code_for(sys.exception()) or _LITESTAR_CRASH}
