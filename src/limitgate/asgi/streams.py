"""Keeping back the head of a stream for a moment, so that a refusal can take its place."""

import asyncio
from typing import Final

from limitgate.asgi.messages import Message, Send

#: Long enough for a store to answer, and too short for a client of server-sent events to mind.
LONGEST_HOLD_S: Final = 0.1


class HeldHead:
    """Goes out before the stream's first chunk, or by itself if that is slow to come."""

    def __init__(self, message: Message, send: Send) -> None:
        self._message = message
        #: Whether `release` has ended, so that the body may follow.
        self.is_out = False
        self._send = send
        self._is_held = True
        self._sending: asyncio.Future[None] | None = None
        self._timer = asyncio.get_running_loop().call_later(LONGEST_HOLD_S, self._send_unasked)

    async def release(self) -> None:
        if self.withdraw():
            await self._send(self._message)
        elif self._sending is not None:
            await self._sending
        self.is_out = True

    def withdraw(self) -> bool:
        """Whether the head was still held. If so, it is never sent."""
        self._timer.cancel()
        was_held, self._is_held = self._is_held, False
        return was_held

    def _send_unasked(self) -> None:
        self._is_held = False
        self._sending = asyncio.ensure_future(self._send(self._message))
        # The app learns of a failure from its next `send`, if it makes one.
        self._sending.add_done_callback(lambda sent: sent.cancelled() or sent.exception())


def on_asyncio() -> bool:
    try:
        return asyncio.current_task() is not None
    except RuntimeError:
        return False
