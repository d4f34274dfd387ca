"""`RateLimit`, a FastAPI dependency that limits a route or a router.

FastAPI lets a dependency see neither the response nor the OpenAPI operation. So the first
`RateLimit` wraps `APIRoute.handle`, `APIWebSocketRoute.handle` and `get_openapi_path`.
"""

import copy
import functools
import inspect
from collections.abc import Sequence
from typing import Any, Unpack

import fastapi.openapi.utils
from fastapi import params, routing
from starlette.requests import HTTPConnection

from limitgate._core.decision import Decision
from limitgate._core.view import RequestView
from limitgate._http.guard import Guard
from limitgate._http.overrides import awaited
from limitgate._http.route_guard import RouteGuard
from limitgate._http.routes import LimitKeywords, RateOrFunction, RouteLimit, Windows
from limitgate._http.versions import require
from limitgate.asgi.exchange import EXCHANGE, Exchange
from limitgate.asgi.fastapi_routes import limits_in, prepare_app, route_of
from limitgate.asgi.messages import Scope, Send, read_scope
from limitgate.asgi.running import serving

__all__ = ["RateLimit"]

require("fastapi")

_TERMS = ("key", "cost", "tier", "limit", "anchor")
_TOO_MANY_REQUESTS = {
    "description": "Too Many Requests",
    "headers": {
        "Retry-After": {"description": "Seconds to wait.", "schema": {"type": "integer"}},
    },
    "content": {
        "application/json": {
            "schema": {
                "type": "object",
                "properties": {
                    "error": {"type": "string"},
                    "policy": {"type": "string"},
                    "retry_after": {"type": ["integer", "null"]},
                },
                "required": ["error", "policy", "retry_after"],
            }
        }
    },
}


class RateLimit(RouteLimit, params.Depends):
    """Use it as `dependencies=[Depends(RateLimit("5/minute"))]`. Its value is the `Decision`.

    Give a rate, or `limiter` and `policy`. The rate, `key`, `cost`, `tier`, `limit`, `anchor` and
    `skip` may be a function of the request, or `Depends(...)`. All the routes that use one
    `RateLimit` share its counters, unless `default` gives each route with no other limit its own.
    """

    def __init__(
        self, rate: RateOrFunction | params.Depends = None, **options: Unpack[LimitKeywords]
    ) -> None:
        _patch_fastapi()
        params.Depends.__init__(self, self)  # So it also works where `Depends(...)` was left out.
        super().__init__(rate, **options)  # type: ignore[arg-type]
        self._route = ""
        named = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
        terms = {**options, "limit": rate} if self._has_rate_function else options
        solved = [
            named(name, default=term)
            for name in (*_TERMS, "skip")
            if isinstance(term := terms.get(name), params.Depends)
        ]
        self.__signature__ = inspect.Signature(
            [named("connection", annotation=HTTPConnection), *solved]
        )

    __eq__, __hash__, __repr__ = object.__eq__, object.__hash__, object.__repr__

    # Keyword-only, so that use as a decorator fails at once instead of limiting nothing.
    async def __call__(self, *, connection: HTTPConnection, **solved: Any) -> Decision | None:
        """`solved` has the terms that FastAPI has found by their own dependencies."""
        scope = connection.scope
        exchange: Exchange | None = scope.get(EXCHANGE)
        if exchange is None:
            if isinstance(scope.get("route"), routing.APIRoute):
                raise RuntimeError("RateLimit needs a route's own handle() to call APIRoute's")
            return None  # FastAPI also solves an app's dependencies for its frontend's files.
        if solved.get("skip"):
            return None
        if not (name := self._route):
            if (route := route_of(scope)).spares(self, scope):
                return None
            name = route.name
        terms = self._terms
        values = await terms.aof(connection) if terms.have_functions else terms.fixed
        if solved and values is not None:
            values = list(map(solved.get, _TERMS, values))
        await self._acharge(name, exchange.context, connection, values, exchange)
        return exchange.show(scope)

    def _guard_on(
        self, route: str, windows: Windows, earlier: Sequence[RouteGuard], outer: Guard | None
    ) -> RouteGuard:
        """A limit is named after its first route, so that every worker names it alike."""
        if not (self._route or self._is_default):
            self._route = route
        return super()._guard_on(self._route or route, windows, earlier, outer)

    def _view_of(self, request: Any) -> RequestView:
        return read_scope(request.scope)

    def _submitted(self, request: Any) -> object:
        is_form = "form" in request.headers.get("content-type", "").partition(";")[0].lower()
        return awaited(request.form() if is_form else request.json())


@functools.cache
def _patch_fastapi() -> None:
    for route_class in (routing.APIRoute, routing.APIWebSocketRoute):
        route_class.handle = _watching(route_class.handle)  # type: ignore[method-assign]
    describe = fastapi.openapi.utils.get_openapi_path

    @functools.wraps(describe)
    def describe_with_429(*, route: Any, **arguments: Any) -> Any:
        described = describe(route=route, **arguments)
        for operation in described[0].values() if any(limits_in(route.dependant)) else ():
            operation.setdefault("responses", {}).setdefault(
                "429", copy.deepcopy(_TOO_MANY_REQUESTS)
            )
        return described

    fastapi.openapi.utils.get_openapi_path = describe_with_429


def _watching(handle: Any) -> Any:
    def start(route: Any, exchange: Exchange, scope: Scope, send: Send) -> Any:
        exchange.offer_in(scope)
        prepare_app(scope)
        return handle(route, scope, exchange.receive, send)

    return functools.wraps(handle)(serving(start))
