"""What a site's views are called in the names of their limits, and which limits each has."""

import collections
import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

from django.core.signals import request_started
from django.dispatch import receiver
from django.urls import URLResolver, get_resolver
from django.urls.resolvers import LocalePrefixPattern
from django.utils import translation
from django.views import View

from limitgate._http.context import open_context_in
from limitgate._http.guard import Guard
from limitgate._http.routes import RouteLimit, bind_all, limits_on
from limitgate.django import ninja_hooks, rest_hooks
from limitgate.django.conf import configured_guard
from limitgate.django.exchange import attributes_of

has_served = threading.Event()


def route_of(request: Any, view: Any, by_viewset: bool = True) -> str:
    """`by_viewset` names a viewset's several views alike. `view` names a view that has no URL."""
    attributes = attributes_of(request)
    if (match := attributes.get("resolver_match")) is None:
        return f"{view.__module__}.{getattr(view, '__qualname__', '')}"
    found = match.func.cls if by_viewset and hasattr(match.func, "actions") else match.func
    routes = _first_routes(get_resolver(attributes.get("urlconf")))
    return routes.get(found) or f"/{match.route}"


def bind_site(outer: Guard | None) -> None:
    routes, by_route = _first_routes(get_resolver()), collections.defaultdict(list)
    for view, route in routes.items():
        if not isinstance(view, type):
            shared = routes[view.cls] if hasattr(view, "actions") else route
            for name, limit in _limits_of(view, route, shared):
                by_route[name].append(limit)
    for name, limits in by_route.items():
        bind_all(name, dict.fromkeys(limits), outer)


def _limits_of(view: Any, route: str, shared: str) -> Iterator[tuple[str, RouteLimit]]:
    """`shared` is the route of what is declared in the view's class."""
    view_class = getattr(view, "view_class", None) or getattr(view, "cls", None)
    on_class = limits_on(view_class, "dispatch")
    yield from ((route, limit) for limit in limits_on(view) if limit not in on_class)
    yield from ((shared, limit) for limit in on_class)
    for member in [*View.http_method_names, *(getattr(view, "actions", None) or {}).values()]:
        yield from ((f"{shared} {member}", limit) for limit in limits_on(view_class, member))
    own = getattr(view, "initkwargs", {}).get("throttle_classes")
    for throttle in getattr(view_class, "throttle_classes", ()) if own is None else own:
        if hasattr(throttle, "_limits_at"):
            yield from throttle._limits_at(shared if own is None else route, view)
    for operation in ninja_hooks.operations_of(view):
        name = f"{route} {operation.view_func.__name__}"
        for throttle in operation.throttle_objects:
            if hasattr(throttle, "_limits_at"):
                yield from throttle._limits_at(name)
        yield from ((name, limit) for limit in limits_on(operation.view_func))


@receiver(request_started)
def _prepare_at_first_request(environ: Any = None, scope: Any = None, **_: Any) -> None:
    """Requests that arrive meanwhile do the same, so that none meets a limit before this has."""
    has_served.set()
    context = open_context_in(scope or environ or {})
    with contextlib.suppress(Exception):  # Django reports a broken URLconf better, in a moment.
        bind_site((context and context.guard) or configured_guard())
    request_started.disconnect(_prepare_at_first_request)


@functools.lru_cache(64)
def _first_routes(resolver: URLResolver) -> dict[Any, str]:
    """One name for each view and viewset, whichever of its URLs or languages a request uses."""
    routes: dict[Any, str] = {}
    with translation.override(None):
        for route, view in _views_in(resolver):
            routes.setdefault(view, route)
            if hasattr(view, "actions"):
                routes.setdefault(view.cls, route)
    rest_hooks.install()
    ninja_hooks.install()
    return routes


def _views_in(resolver: URLResolver, prefix: str = "/") -> Iterator[tuple[str, Any]]:
    for each in resolver.url_patterns:
        is_language = isinstance(each.pattern, LocalePrefixPattern)
        route = prefix if is_language else f"{prefix}{each.pattern}"
        if isinstance(each, URLResolver):
            yield from _views_in(each, route)
        else:
            yield route, each.callback
