"""The ASGI middleware."""

import functools
from collections.abc import Awaitable, Callable
from typing import Unpack

from limitgate._config.keywords import ShortFormKeywords, TierFunction
from limitgate._core.errors import PolicyError, StoreUnavailable
from limitgate._core.request import Request
from limitgate._engine.limiter import Limiter
from limitgate._http.guard import Guard, OnLimited
from limitgate._http.layers import layers
from limitgate.asgi.exchange import Exchange
from limitgate.asgi.frameworks import guard_for, hook_into, is_built_by_starlette
from limitgate.asgi.messages import App, Receive, Scope, Send
from limitgate.asgi.running import serving


class RateLimitMiddleware:
    """Limits the requests and WebSocket handshakes that reach `app`.

    Give it a `limiter`, a rate string, or the fields and settings of one policy, such as
    `limit=100, window="1m"`. `skip(request)` lets a request by uncounted. `on_limited(request,
    decision)` may return an ASGI app, such as a Starlette response, to answer a refusal.
    """

    #: The limiter that it applies.
    limiter: Limiter = None  # type: ignore[assignment]  # So that a mock's spec has it.

    def __init__(
        self,
        app: App,
        rate: str | None = None,
        *,
        limiter: Limiter | None = None,
        skip: Callable[[Request], object] | None = None,
        tier: TierFunction | None = None,
        on_limited: OnLimited | None = None,
        **options: Unpack[ShortFormKeywords],
    ) -> None:
        self.app = app
        self._guard: Guard | None = None
        given = options if rate is None else {"rate": rate, **options}
        try:
            self._guard = guard_for(app, limiter, given, skip, tier, on_limited)
        except (PolicyError, StoreUnavailable) as error:
            if not is_built_by_starlette(app):
                raise
            self.app = functools.partial(_fail_startup, error)
            return
        self.limiter = self._guard.limiter
        # FastAPI's own `root_path` reaches the scope only inside it.
        self._root_path = next(
            (getattr(each, "root_path", "") for each in layers(app) if hasattr(each, "openapi")), ""
        )
        hook_into(app)

    def _start(self, exchange: Exchange, scope: Scope, send: Send) -> Awaitable[None]:
        if self._guard is None:
            return self.app(scope, exchange.receive, send)  # This raises the error of the start.
        if self._root_path:
            scope["root_path"] = self._root_path
        return exchange.start(self.app, scope, send, self._guard)

    __call__ = serving(_start)


async def _fail_startup(error: Exception, scope: Scope, receive: Receive, send: Send) -> None:
    """A server takes an exception alone to mean that the app has no lifespan, and serves it."""
    if scope["type"] == "lifespan":
        await receive()
        await send({"type": "lifespan.startup.failed", "message": f"limitgate: {error}"})
    raise error
