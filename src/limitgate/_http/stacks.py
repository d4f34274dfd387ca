"""The apps inside an app, and the place of a middleware that a framework builds among them."""

import contextlib
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from limitgate._config.quoting import shown
from limitgate._engine.places import Place, module_name

_DEEPEST_STACK = 100
# Django builds the one guard of its settings wherever that is first needed.
_DJANGO_SETTINGS = Place.called("settings.LIMITGATE")


def layers(app: object) -> Iterator[Any]:
    """An app and the apps inside it, by the attributes that middleware commonly uses."""
    for _ in range(_DEEPEST_STACK):
        yield (app := getattr(app, "__self__", app))
        if (app := getattr(app, "app", None)) is None:
            return


def global_apps() -> Iterator[tuple[str, Any]]:
    """Each Starlette app in a global, with its name. Modules are listed as their imports finish."""
    for module in list(sys.modules.values()):
        names = vars(module) if type(module) is type(sys) else {}
        for name, value in list(names.items()):
            if _is_starlette(value):
                yield f"{module_name(names)}.{name}", value


def place_of_middleware(door: str, app: object) -> Place:
    """`app` is what it wraps."""
    if door == "django":
        return _DJANGO_SETTINGS
    # Starlette builds all middleware in one place, and in the order of first use.
    router, scope = _router_in(app), _scope_being_served()
    outermost = router if scope is None else scope.get("router", router)
    name = "" if router is None else _name_of(router, outermost)
    depth = sum(hasattr(layer, "_guard") for layer in layers(app))
    place = Place(f"{name} {depth}", is_middleware=True)
    if router is not None and scope is not None:
        place.text = f"the app {shown(name)}"  # Its line is in Starlette.
        if outermost is router or _build_apps_before(router, outermost):
            place.sequence = id(outermost)
    return place


def is_built_at_startup() -> bool:
    """Whether a framework is building the calling middleware to pass it ASGI's lifespan."""
    return (_scope_being_served() or {}).get("type") == "lifespan"


def has_unbuilt_middleware(value: object) -> bool:
    """Whether a value, which may be anything, is or holds a Starlette app that will build ours."""
    with contextlib.suppress(Exception):  # A proxy may raise whatever it is asked.
        app = _router_in(value)
        return any(map(_lists_ours, [app, *(inner for _, inner in _apps_under(app))]))
    return False


def _scope_being_served() -> dict[str, Any] | None:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if isinstance(scope := frame.f_locals.get("scope"), dict):
            return scope
    return None


def _build_apps_before(router: object, outermost: object) -> bool:
    """Have mounted apps build our middleware in the order of their routes, and not of requests.

    False if the router's app is not to be found under the outermost one.
    """
    apps = [app for _, app in _apps_under(outermost)]
    position = next((n for n, each in enumerate(apps) if each.router is router), None)
    for app in apps[: position or 0]:
        if app.middleware_stack is None and _lists_ours(app):
            with contextlib.suppress(Exception):  # Its own first request raises this again.
                app.middleware_stack = app.build_middleware_stack()
    return position is not None


def _apps_under(router: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each with the paths and hosts that it is mounted at."""
    for route in getattr(router, "routes", ()):
        inner = _router_in(getattr(route, "app", None)) if hasattr(route, "routes") else None
        if inner is not None:
            mount = f"{prefix} {getattr(route, 'host', '')}{getattr(route, 'path', '')}"
            if _is_starlette(inner):
                yield mount, inner
            yield from _apps_under(inner, mount)


def _router_in(app: object) -> Any:
    """The first layer that has routes, which is an app or its router."""
    return next((e for e in layers(app) if isinstance(getattr(e, "routes", None), list)), None)


def _is_starlette(value: object) -> bool:
    return hasattr(type(value), "build_middleware_stack")


def _lists_ours(app: object) -> bool:
    listed = (each.cls for each in getattr(app, "user_middleware", ()))
    classes = (base for each in listed for base in getattr(each, "__mro__", ()))
    return any(each.__module__.startswith("limitgate.") for each in classes)


def _name_of(router: Any, outermost: object) -> str:
    """The global that holds a router's app, or else where it is mounted, or else its routes."""
    if variable := next((name for name, app in global_apps() if app.router is router), ""):
        return variable
    if mount := next((at for at, app in _apps_under(outermost) if app.router is router), ""):
        return f"mounted at{mount}"

    def described(route: object) -> str:
        module = getattr(getattr(route, "endpoint", None), "__module__", "")
        return f"{getattr(route, 'path', '')} {module} {getattr(route, 'name', '')}"

    return " ".join(sorted(map(described, router.routes)))
