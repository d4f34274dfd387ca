"""Noticing that a client has gone, even if the app is not listening."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Final

from limitgate._core import loops
from limitgate._core.errors import ClientLeft
from limitgate._http import headers
from limitgate.asgi.messages import Message, Receive, Scope

#: A request that is over sooner is spared the cost of a task.
_LISTEN_AFTER_S: Final = 0.01


class Listener:
    """A disconnect comes after the request's body, so this reads one message ahead of the app."""

    def __init__(self, scope: Scope, receive: Receive, on_disconnect: Callable[[], None]) -> None:
        self._headers = scope.get("headers", ())
        self._receive = receive
        self._on_disconnect = on_disconnect
        self._task: asyncio.Task[None] | None = None
        #: `None` where this cannot read ahead.
        self._timer: asyncio.TimerHandle | None = None
        if scope["type"] == "http" and loops.on_asyncio():
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(_LISTEN_AFTER_S, self._start_unasked)

    async def receive(self) -> Message:
        self._start()
        if self._task is None or (self._task.done() and self._inbox.empty()):
            return await self._next()
        message = await self._inbox.get()
        self._wanted.set()
        if isinstance(message, Exception):
            raise message
        return message

    async def sleep(self, seconds: float) -> None:
        self._start_unasked()
        if self._task is None:
            return await loops.sleep(seconds)
        try:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._gone.wait(), seconds)
            if self._gone.is_set():
                raise ClientLeft
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if self._task is not None:
            self._task.cancel()

    def _start_unasked(self) -> None:
        """To read at all would tell a client that awaits "100 Continue" to send its body."""
        if headers.find(self._headers, "expect") is None:
            self._start()

    def _start(self) -> None:
        if self._timer is not None and self._task is None:
            self._inbox: asyncio.Queue[Message | Exception] = asyncio.Queue()
            self._wanted, self._gone = asyncio.Event(), asyncio.Event()
            self._task = asyncio.ensure_future(self._listen())

    async def _listen(self) -> None:
        try:
            for _ in ("the body", "the disconnect"):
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
            if self._task is not None:
                self._gone.set()
            self._on_disconnect()
        return message
