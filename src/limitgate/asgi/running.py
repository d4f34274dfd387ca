"""The coroutines of an exchange. They stay interpreted, as compiled ones cost twice as much."""

from types import MethodType

from limitgate._http.guard import Guard
from limitgate.asgi.exchange import Exchange
from limitgate.asgi.messages import App, Message, Scope

#: Where a scope holds the exchange of an app that has no guard, for the limits inside it.
EXCHANGE = "limitgate.exchange"


async def run(exchange: Exchange, app: App, scope: Scope, guard: Guard | None) -> None:
    """Serve a request with `app`, unless `guard` turns it away."""
    send, has_failed = MethodType(_send, exchange), False
    try:
        try:
            await exchange.start(app, scope, send, guard)
            if exchange.head is not None:
                await exchange.head.release()
        except Exception as error:
            if (answering := exchange.answer_for(error, scope, send)) is None:
                raise
            await answering
    except Exception:
        has_failed = True
        raise
    finally:
        if guard is None:
            scope.pop(EXCHANGE, None)
        for settling in exchange.close(has_failed):
            await settling


async def _send(exchange: Exchange, message: Message) -> None:
    if (sending := exchange.pass_on(message)) is not None:
        await sending
