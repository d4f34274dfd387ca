"""`RateLimit`, a FastAPI dependency that limits a route or a router.

FastAPI lets a dependency see neither the response nor the OpenAPI operation. So the first
`RateLimit` wraps `APIRoute.handle`, `APIWebSocketRoute.handle` and `get_openapi_path`. It also
wraps the routes' `solve_dependencies`, to tell a limit its route and spare it the solver's cost.
"""

import copy
import functools
import inspect
from collections.abc import Awaitable, Iterable, Iterator
from typing import Any, Unpack

import fastapi.openapi.utils
from fastapi import params, routing
from starlette.requests import HTTPConnection

from limitgate._core.decision import Decision
from limitgate._http.context import Raw
from limitgate._http.guard import Guard
from limitgate._http.overrides import Values, awaited
from limitgate._http.route_guard import RouteGuard
from limitgate._http.routes import LimitKeywords, RouteLimit
from limitgate._http.versions import require
from limitgate.asgi.exchange import EXCHANGE, Exchange
from limitgate.asgi.fastapi_routes import Route, limits_in, prepare_app, route_for
from limitgate.asgi.messages import Scope, Send
from limitgate.asgi.running import serving

__all__ = ["RateLimit"]

require("fastapi")

_ROUTE = "limitgate.route"
_TERMS = ("key", "cost", "tier", "limit")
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

    Give a rate string, or `limiter` and `policy`. Each of `key`, `cost`, `tier`, `limit` and `skip`
    may be a function of the request, or `Depends(...)`. All the routes that use one `RateLimit`
    share its counters, unless `default` gives each route that has no other limit its own.
    """

    def __init__(self, rate: str | None = None, **options: Unpack[LimitKeywords]) -> None:
        _hook_into_fastapi()
        params.Depends.__init__(self, self)  # So it also works where `Depends(...)` was left out.
        super().__init__(rate, **options)
        self._route = ""
        named = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
        solved = [
            named(name, default=term)
            for name in (*_TERMS, "skip")
            if isinstance(term := options.get(name), params.Depends)
        ]
        self.__signature__ = inspect.Signature(
            [named("connection", annotation=HTTPConnection), *solved]
        )

    __eq__, __hash__, __repr__ = object.__eq__, object.__hash__, object.__repr__

    # Keyword-only, so that use as a decorator fails at once instead of limiting nothing.
    async def __call__(self, *, connection: HTTPConnection, **solved: Any) -> Decision | None:
        """`solved` has the terms that FastAPI has found by their own dependencies."""
        scope = connection.scope
        route: Route | None = scope.get(_ROUTE)
        if route is None:
            if isinstance(scope.get("route"), routing.APIRoute):
                raise RuntimeError("RateLimit needs a route's own handle() to call APIRoute's")
            return None  # FastAPI also solves an app's dependencies for its frontend's files.
        if route.spares(self, scope) or solved.get("skip"):
            return None
        await self._check_asking(connection, route, solved)
        exchange: Exchange = scope[EXCHANGE]
        return exchange.show(scope)

    async def _check_asking(self, connection: Any, route: Route, solved: dict[str, Any]) -> None:
        """`_check`, once the terms that are functions have been asked."""
        terms = self._terms
        values = await terms.aof(connection) if terms.have_functions else terms.fixed
        if solved and values is not None:
            values = list(map(solved.get, _TERMS, values))
        if (checking := self._check(connection.scope, route, values)) is not None:
            await checking

    def _check(self, scope: Scope, route: Route, values: Values) -> Awaitable[None] | None:
        exchange: Exchange = scope[EXCHANGE]
        guard = self._guard_on(self._route or route.name, exchange.context)
        return exchange.check(guard, scope, values)

    def _bind(self, route: str, earlier: Iterable[RouteGuard], outer: Guard | None) -> RouteGuard:
        """A limit is named after its first route, so that every worker names it alike."""
        if not self._is_default:
            self._route = route = self._route or route
        return super()._bind(route, earlier, outer)

    def _raw_of(self, request: Any) -> Raw:
        scope: Raw = request.scope
        return scope

    def _submitted(self, request: Any) -> object:
        is_form = "form" in request.headers.get("content-type", "").partition(";")[0].lower()
        return awaited(request.form() if is_form else request.json())


@functools.cache
def _hook_into_fastapi() -> None:
    for route_class in (routing.APIRoute, routing.APIWebSocketRoute):
        route_class.handle = _watching(route_class.handle)  # type: ignore[method-assign]
    vars(routing)["solve_dependencies"] = _solving(vars(routing)["solve_dependencies"])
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


def _solving(solve: Any) -> Any:
    def solve_after(limits: Iterator[RateLimit], route: Route, arguments: dict[str, Any]) -> Any:
        request = arguments["request"]
        for limit in limits:
            if route.spared and route.spares(limit, request.scope):
                continue
            if limit._terms.have_functions:
                checking: Awaitable[None] | None = limit._check_asking(request, route, {})
            else:
                checking = limit._check(request.scope, route, limit._terms.fixed)
            if checking is not None:
                return solve_later(checking, limits, route, arguments)
        return solve(**arguments)

    async def solve_later(checking: Awaitable[None], *rest: Any) -> Any:
        await checking
        return await solve_after(*rest)

    @functools.wraps(solve)
    def solve_with_limits(**arguments: Any) -> Any:
        request, dependant = arguments["request"], arguments["dependant"]
        if dependant.dependencies and request is not None and EXCHANGE in (scope := request.scope):
            route = scope[_ROUTE] = route_for(dependant, scope)
            provider = arguments.get("dependency_overrides_provider")
            if route.leading and not getattr(provider, "dependency_overrides", None):
                arguments["dependant"] = route.rest
                return solve_after(iter(route.leading), route, arguments)
        return solve(**arguments)

    return solve_with_limits


def _watching(handle: Any) -> Any:
    def start(route: Any, exchange: Exchange, scope: Scope, send: Send) -> Any:
        exchange.offer_in(scope)
        prepare_app(scope)
        return handle(route, scope, exchange.receive, send)

    return functools.wraps(handle)(serving(start))
