"""Finding a FastAPI app's routes, and the limits among their dependencies."""

import copy
from collections.abc import Iterator
from typing import Any

from fastapi import routing

from limitgate._http.routes import RouteLimit, bind_all
from limitgate.asgi.exchange import EXCHANGE
from limitgate.asgi.messages import Scope

_ROUTES = "_limitgate_routes"


class Route:
    """What is worked out once about the limits of a route."""

    __slots__ = ("dependant", "leading", "limits", "name", "rest", "spared")

    def __init__(self, name: str, route: Any, dependant: Any, on_app: list[Any]) -> None:
        self.name = name
        #: Held, so that its `id` is not reused.
        self.dependant = dependant
        found = list(limits_in(dependant))
        methods = set(getattr(route, "methods", None) or ["GET"])  # A WebSocket's is a GET.
        #: The defaults that give way to a limit further in, each with the methods of that limit.
        self.spared: dict[RouteLimit, set[str]] = {}
        for position, limit in enumerate(found):
            for later in found[position + 1 :] if limit._is_default else ():
                is_further_in = limit in on_app or not later._is_default
                if later is not limit and later not in on_app and is_further_in:
                    self.spared.setdefault(limit, set()).update(filter(later._counts, methods))
        self.limits = [each for each in dict.fromkeys(found) if self.spared.get(each) != methods]
        #: The first dependencies, if they are limits that need nothing from FastAPI's solver.
        self.leading = []
        for each in dependant.dependencies:
            if each.name or each.dependencies or found.count(each.call) != 1:
                break
            self.leading.append(each.call)
        self.rest = copy.copy(dependant)
        self.rest.dependencies = dependant.dependencies[len(self.leading) :]

    def spares(self, limit: RouteLimit, scope: Scope) -> bool:
        return scope.get("method", "GET") in self.spared.get(limit, ())


def _router_of(scope: Scope) -> Any:
    """That of the innermost app, whose routes all lie under the same middleware."""
    return getattr(scope.get("app"), "router", None) or scope["router"]


def prepare_app(scope: Scope) -> None:
    """Bind the limits of a request's app, unless an earlier request has."""
    if _ROUTES not in vars(_router_of(scope)):
        _bind_app(scope)


def _bind_app(scope: Scope) -> dict[int, Route]:
    """Gives the app's routes by the `id` of their dependants."""
    router, routes = _router_of(scope), {}
    on_app = [each.dependency for each in getattr(router, "dependencies", ())]
    own = list(_routes_in(router.routes, "", in_other_apps=False))
    wanted = {limit for _, route in own for limit in limits_in(route.dependant)}
    for path, route in [*_routes_in(scope["router"].routes, "", in_other_apps=True), *own]:
        if id(route.dependant) not in routes:
            name = _name_of(path, route)
            made = routes[id(route.dependant)] = Route(name, route, route.dependant, on_app)
            limits = [each for each in made.limits if each in wanted]
            bind_all(name, limits, scope[EXCHANGE].context.guard)
    vars(router)[_ROUTES] = routes
    return routes


def _name_of(path: str, route: Any) -> str:
    return " ".join([*sorted(getattr(route, "methods", None) or ()), path])


def route_for(dependant: Any, scope: Scope) -> Route:
    route: Route | None = vars(_router_of(scope))[_ROUTES].get(id(dependant))
    if route is None:  # It was added after the app's first request, or no router lists it.
        routes, name = _bind_app(scope), str(getattr(scope.get("route"), "path", "/"))
        route = routes.setdefault(id(dependant), Route(name, scope.get("route"), dependant, []))
    return route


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
