"""The coroutines of an exchange. They stay interpreted, as compiled ones cost twice as much."""

import functools
from collections.abc import Awaitable, Callable, Coroutine
from types import MethodType
from typing import Any

from limitgate._engine.lifecycle import leave_shared_memory
from limitgate.asgi.exchange import Exchange
from limitgate.asgi.messages import Message, Receive, Scope, Send


def serving(
    start: Callable[[Any, Exchange, Scope, Send], Awaitable[None]],
) -> Callable[[Any, Scope, Receive, Send], Coroutine[Any, Any, None]]:
    """An ASGI method for a class with an `app`. It has `start` serve each request."""

    async def serve(self: Any, scope: Scope, receive: Receive, send: Send) -> None:
        kind = scope["type"]
        if kind != "http" and kind != "websocket":
            await self.app(scope, receive, functools.partial(_send_lifespan, send))
            return
        exchange = Exchange(scope, receive, send, kind != "http")
        send, has_failed = MethodType(_send, exchange), False
        try:
            try:
                await start(self, exchange, scope, send)
            except Exception as error:
                if (answering := exchange.answer_for(error, scope, send)) is None:
                    raise
                await answering
        except Exception:
            has_failed = True
            raise
        finally:
            if settling := exchange.close(has_failed):
                for each in settling:
                    await each

    return serve


async def _send(exchange: Exchange, message: Message) -> None:
    await exchange.pass_on(message)


async def _send_lifespan(send: Send, message: Message) -> None:
    if message["type"] == "lifespan.shutdown.complete":
        leave_shared_memory()  # uvicorn ends by raising its signal again, which skips `atexit`.
    await send(message)
