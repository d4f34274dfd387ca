"""Noticing that the client of a waiting request has gone."""

import asyncio
from collections import deque

from limitgate._http import headers
from limitgate.asgi.messages import Message, Receive, Scope


class Listener:
    """A disconnect comes after the request's body, so this reads ahead, and keeps that for the app.

    It stops at a body that comes in parts, which would otherwise be held in memory.
    """

    def __init__(self, scope: Scope, receive: Receive) -> None:
        self._receive = receive
        self._reads: deque[asyncio.Future[Message]] = deque()
        #: Done once the client has gone.
        self.gone: asyncio.Future[None] = asyncio.Future()
        self._is_app_reading = False
        # To read at all would tell a client that awaits "100 Continue" to send its body.
        if headers.find(scope.get("headers", ()), "expect") is None:
            self._read_ahead()

    async def receive(self) -> Message:
        self._is_app_reading = True
        if self._reads:
            await asyncio.wait([self._reads[0]])  # If this is cancelled, the message is kept.
        return self._reads.popleft().result() if self._reads else await self._receive()

    def stop(self) -> None:
        for read in self._reads:
            read.cancel()

    def _read_ahead(self) -> None:
        self._reads.append(read := asyncio.ensure_future(self._receive()))
        read.add_done_callback(self._on_read)

    def _on_read(self, read: asyncio.Future[Message]) -> None:
        if read.cancelled() or read.exception() is not None:
            return
        if read.result()["type"] == "http.disconnect":
            self.gone.set_result(None)
        elif not (self._is_app_reading or read.result().get("more_body") or len(self._reads) > 1):
            self._read_ahead()
