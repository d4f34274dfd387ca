"""Seeing a streaming response out: it may raise a refusal before its first chunk.

Django sends a response's head before it asks for any content, where no middleware can step in.
"""

import functools
from itertools import chain, islice
from typing import Any, Protocol

from django.core.handlers.asgi import ASGIHandler
from django.db import connections

from limitgate._http.guard import ANSWERABLE
from limitgate.asgi.messages import Message, Send
from limitgate.asgi.streams import HeldHead

_WATCHER = "_limitgate_watcher"


class Watcher(Protocol):
    async def answer_for_stream(self, raised: Exception) -> Any:
        """The response that is sent in place of a refused stream."""

    async def note_sending(self, message: Message) -> None:
        """Called before each message goes out."""


def start(response: Any) -> None:
    """Make the first chunk now. A WSGI server waits for that before it sends the head anyway."""
    if response.is_async or getattr(response, "file_to_stream", None) or _in_transaction():
        return
    rest = iter(response.streaming_content)
    response.streaming_content = chain(tuple(islice(rest, 1)), rest)


def _in_transaction() -> bool:
    """The stream would outlive it, and a database cursor that it had opened there would not."""
    blocks = (block for each in connections.all(True) for block in each.atomic_blocks)
    return not all(getattr(block, "_from_testcase", False) for block in blocks)


def watch(response: Any, watcher: Watcher) -> None:
    """Under ASGI, keep the head back until the first chunk, and tell `watcher` what is sent."""
    _hook_into_handler()
    setattr(response, _WATCHER, watcher)


@functools.cache
def _hook_into_handler() -> None:
    send_response: Any = ASGIHandler.send_response

    @functools.wraps(send_response)
    async def send_or_refuse(handler: ASGIHandler, response: Any, send: Send) -> None:
        watcher: Watcher | None = getattr(response, _WATCHER, None)
        if watcher is None:
            return await send_response(handler, response, send)  # type: ignore[no-any-return]
        head: Any = None

        async def send_after_head(message: Message) -> None:
            nonlocal head
            await watcher.note_sending(message)
            if head is None:
                head = HeldHead(message, send)
            else:
                await head.release()
                await send(message)

        try:
            await send_response(handler, response, send_after_head)
        except ANSWERABLE as raised:
            if not head.withdraw():
                raise
            await send_response(handler, await watcher.answer_for_stream(raised), send)
        finally:
            if head is not None:
                head.withdraw()

    ASGIHandler.send_response = send_or_refuse  # type: ignore[method-assign,assignment]
