"""The WSGI middleware."""

from collections.abc import Callable, Iterable
from typing import Unpack

from limitgate._config.keywords import ShortFormKeywords, TierFunction
from limitgate._core.decision import Decision
from limitgate._core.request import Request
from limitgate._engine.limiter import Limiter
from limitgate._http.middlewares import guard_from
from limitgate.wsgi.environ import App, Environ, StartResponse
from limitgate.wsgi.exchange import Exchange
from limitgate.wsgi.frameworks import hook_into


class RateLimitMiddleware:
    """Limits the requests that reach `app`.

    Give it a `limiter`, a rate string, or the fields and settings of one policy, such as
    `limit=100, window="1m"`. `skip(request)` lets a request by uncounted. `on_limited(request,
    decision)` may return a WSGI app, such as a Flask response, to answer a refusal.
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
        on_limited: Callable[[Request, Decision], App | None] | None = None,
        **options: Unpack[ShortFormKeywords],
    ) -> None:
        self.app = app
        given = options if rate is None else {"rate": rate, **options}
        self._guard = guard_from("wsgi", limiter, dict(given), skip, tier, on_limited)
        self.limiter = self._guard.limiter
        self._is_hooked = False

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        if not self._is_hooked:  # The app is complete only at its first request.
            hook_into(self.app)
            self._is_hooked = True
        return Exchange(environ, start_response).run(self.app, self._guard)
