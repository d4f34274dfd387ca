"""Following a request to its end, for charges that the response or its end corrects."""

import asyncio
import functools

from limitgate import headers
from limitgate.asgi.messages import STARTS, App, Message, Receive, Scope, Send
from limitgate.door import ANSWERED
from limitgate.headers import RateHeaders
from limitgate.ticket import Ticket, by_failure, by_response, slots

_BODIES = ("http.response.body", "http.response.pathsend", "http.response.zerocopysend")


async def run_watched(
    app: App,
    ticket: Ticket,
    preflight: bool,
    rate_headers: RateHeaders[bytes],
    scope: Scope,
    receive: Receive,
    send: Send,
) -> None:
    """Run an app. Corrections land before the client can see the response and ask again."""
    started = False
    unsent = -1

    async def send_watched(message: Message) -> None:
        nonlocal started, unsent
        if message["type"] in STARTS:
            started = True
            lines = list(message.get("headers", ()))
            header = functools.partial(headers.find, lines)
            await ticket.asettle(by_response(message.get("status", 101), header, preflight))
            unsent = headers.content_length(lines)
            if ticket.shown is not None and ANSWERED not in scope:
                lines = rate_headers.added_to(lines, ticket.shown)
            message = {**message, "headers": lines}
        elif message["type"] in _BODIES:
            unsent -= len(message.get("body", b""))
            if unsent == 0 or not message.get("more_body"):
                await ticket.asettle(slots)
        await send(message)

    listener = _Listener(ticket, scope, receive) if ticket.match.holds else None
    try:
        await app(scope, listener.receive if listener else receive, send_watched)
    except Exception as error:
        if not started:
            await ticket.asettle(by_failure(error))
        raise
    finally:
        if listener:
            listener.stop()
        await ticket.asettle(slots)


class _Listener:
    """Releases slots when the client disconnects, even if the app is not listening.

    A disconnect comes after the request's body, so this reads one message ahead of the app.
    """

    def __init__(self, ticket: Ticket, scope: Scope, receive: Receive) -> None:
        self._ticket = ticket
        self._receive = receive
        self._inbox: asyncio.Queue[Message | Exception] = asyncio.Queue()
        self._wanted = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        # To read at all would tell a client that awaits "100 Continue" to send its body.
        self._reads_ahead = scope["type"] == "http" and _on_asyncio()
        if headers.find(scope.get("headers", ()), "expect") is None:
            self._start()

    async def receive(self) -> Message:
        self._start()
        if self._task is None or (self._task.done() and self._inbox.empty()):
            return await self._next()
        message = await self._inbox.get()
        self._wanted.set()
        if isinstance(message, Exception):
            raise message
        return message

    def stop(self) -> None:
        if self._task is not None:
            self._task.cancel()

    def _start(self) -> None:
        if self._reads_ahead and self._task is None:
            self._task = asyncio.ensure_future(self._listen())

    async def _listen(self) -> None:
        try:
            for _ in range(2):  # The body, and then the disconnect.
                while (message := await self._next()).get("more_body"):
                    self._wanted.clear()
                    self._inbox.put_nowait(message)
                    await self._wanted.wait()
                self._inbox.put_nowait(message)
        except Exception as error:
            self._inbox.put_nowait(error)

    async def _next(self) -> Message:
        message = await self._receive()
        if message["type"].endswith(".disconnect"):
            self._ticket.start_settling(slots)
        return message


def _on_asyncio() -> bool:
    try:
        return asyncio.current_task() is not None
    except RuntimeError:
        return False
