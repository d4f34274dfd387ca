"""Finding a FastAPI app's routes, and the limits among their dependencies."""

from collections.abc import Iterator
from typing import Any

from fastapi import routing
from starlette.routing import Match

from limitgate._http.context import CONTEXT
from limitgate._http.routes import RouteLimit, bind_all
from limitgate.asgi.messages import Scope

#: The attribute of an app's router that lists its `Route`s, by the `id` of FastAPI's own.
_ROUTES = "_limitgate_routes"


class Route:
    """The limits of a route, with those of the routers that include it."""

    def __init__(self, path: str, route: Any, router: Any) -> None:
        listed = sorted(getattr(route, "methods", None) or ())
        self.name = " ".join([*listed, path])
        self.route = route
        found, methods = list(limits_in(route.dependant)), set(listed or ["GET"])
        on_app = [each.dependency for each in getattr(router, "dependencies", ())]
        #: The defaults that give way to a limit further in, each with the methods of that limit.
        self.spared: dict[RouteLimit, set[str]] = {}
        for position, limit in enumerate(found):
            for later in found[position + 1 :] if limit._is_default else ():
                is_further_in = limit in on_app or not later._is_default
                if later is not limit and later not in on_app and is_further_in:
                    self.spared.setdefault(limit, set()).update(filter(later._counts, methods))
        self.limits = [each for each in dict.fromkeys(found) if self.spared.get(each) != methods]

    def spares(self, limit: RouteLimit, scope: Scope) -> bool:
        method = scope.get("method", "GET")  # A WebSocket's handshake is a GET.
        is_as_get = method == "HEAD" and method not in self.route.methods
        return ("GET" if is_as_get else method) in self.spared.get(limit, ())


def prepare_app(scope: Scope) -> None:
    """Bind the limits of a request's app, unless an earlier request has."""
    if _ROUTES not in vars(_router_of(scope)):
        _bind_app(scope)


def route_of(scope: Scope) -> Route:
    router, own = _router_of(scope), scope["route"]
    found: list[Route] | None = vars(router)[_ROUTES].get(id(own))
    if found is None:  # It was added after the app's first request, or no router lists it.
        found = _bind_app(scope).setdefault(id(own), [Route(own.path, own, router)])
    if len(found) == 1:
        return found[0]
    # Its router is included in several places.
    return next((e for e in found if e.route.matches(scope)[0] is not Match.NONE), found[0])


def _router_of(scope: Scope) -> Any:
    """That of the innermost app, whose routes all lie under the same middleware."""
    return getattr(scope.get("app"), "router", None) or scope["router"]


def _bind_app(scope: Scope) -> dict[int, list[Route]]:
    """A mounted app's routes go by their whole paths, so the search starts at the outermost."""
    router = _router_of(scope)
    own = list(_routes_in(router.routes, "", in_other_apps=False))
    wanted = {limit for _, route in own for limit in limits_in(route.dependant)}
    routes: dict[int, list[Route]] = {}
    for path, route in [*_routes_in(scope["router"].routes, "", in_other_apps=True), *own]:
        found = routes.setdefault(id(getattr(route, "original_route", route)), [])
        if all(each.route.dependant is not route.dependant for each in found):
            found.append(made := Route(path, route, router))
            bind_all(made.name, filter(wanted.__contains__, made.limits), scope[CONTEXT].guard)
    vars(router)[_ROUTES] = routes
    return routes


def _routes_in(routes: list[Any], prefix: str, in_other_apps: bool) -> Iterator[tuple[str, Any]]:
    # Newer FastAPI keeps an included router whole, where older copies its routes.
    for route in getattr(routing, "iter_route_contexts", iter)(routes):
        path = prefix + (getattr(route, "path", None) or "")
        if getattr(route, "dependant", None) is not None:
            yield path, route
        elif in_other_apps or not hasattr(getattr(route, "app", None), "router"):
            yield from _routes_in(getattr(route, "routes", None) or [], path, in_other_apps)


def limits_in(dependant: Any) -> Iterator[RouteLimit]:
    for each in dependant.dependencies:
        if isinstance(each.call, RouteLimit):
            yield each.call
        yield from limits_in(each)
