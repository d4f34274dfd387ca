"""`rate_limit`, which limits a Flask view or a blueprint."""

import functools
import inspect
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any, TypeVar

import click
import flask
from flask.views import View, http_method_funcs

from limitgate._core.decision import RateLimited
from limitgate._core.errors import PolicyError
from limitgate._core.view import RequestView
from limitgate._http import headers
from limitgate._http.context import open_context, open_context_in
from limitgate._http.layers import layers
from limitgate._http.overrides import awaited
from limitgate._http.routes import LIMITS, RouteLimit, bind_all, limits_on
from limitgate._http.versions import require
from limitgate.wsgi.environ import DECISION, read_environ
from limitgate.wsgi.flask_responses import TO_COMPLETE, complete, current_request
from limitgate.wsgi.frameworks import hook_into_flask
from limitgate.wsgi.middleware import RateLimitMiddleware

__all__ = ["rate_limit"]

require("flask")

Target = TypeVar("Target")
ViewFunction = Callable[..., Any]

_DECORATED = "_limitgate_decorated"

_preparing = threading.Lock()


class _CheckWithin(functools.partial[None]):
    """The `before_request` function of a limit on an app or a blueprint."""


class rate_limit(RouteLimit):
    """A decorator for a view function, a view class or one of its methods, a blueprint or an app.

    Give a rate, or `limiter` and `policy`. Each of `rate`, `key`, `cost`, `tier` and `skip` may be
    a function of the request. The views of a blueprint or an app share their counters, unless
    `default` gives each view that has no limit its own.
    """

    def __call__(self, target: Target) -> Target:
        decorated: Any = target
        if isinstance(target, flask.Blueprint | flask.Flask):
            # `before_request` would refuse a blueprint that is already registered.
            target.before_request_funcs[None].append(_CheckWithin(self._check_within, decorated))
            setattr(target, LIMITS, (*limits_on(target), self))
        elif self._is_default:
            raise PolicyError("default: this covers an app or a blueprint; on a view, remove it")
        elif isinstance(target, type) and issubclass(target, View):
            decorated.dispatch_request = self._around(target.dispatch_request)
        else:
            if _is_being_defined(innermost := inspect.unwrap(decorated), sys._getframe(1)):
                vars(innermost).setdefault(_DECORATED, []).append((self, target))
            decorated = self._around(decorated)
        return decorated  # type: ignore[no-any-return]

    @property
    def __name__(self) -> str:
        """Flask asks for this if `@rate_limit` alone has taken the view for a rate function."""
        raise AttributeError('this is no view; give a rate, as in @rate_limit("5/minute")')

    def _around(self, view: ViewFunction) -> ViewFunction:
        name = getattr(view, "__name__", "")
        method = f".{name}" if name in http_method_funcs else ""
        is_async = inspect.iscoroutinefunction(view)

        @functools.wraps(view)
        def limited(*args: Any, **kwargs: Any) -> Any:
            request = current_request()
            if args and isinstance(args[0], Exception):
                self._check(request, f"errorhandler {name}")
            else:
                self._check(request, f"{request.endpoint}{method}")
            return (flask.current_app.ensure_sync(view) if is_async else view)(*args, **kwargs)

        setattr(limited, LIMITS, (self, *limits_on(view)))
        return limited

    def _check_within(self, holder: flask.Blueprint | flask.Flask) -> None:
        request, app = current_request(), flask.current_app._get_current_object()  # type: ignore[attr-defined]
        if not self._is_default:
            if not _is_static(app, request.endpoint):
                self._check(request, _name_of(holder))
        elif _is_left_to(holder, app, request.endpoint, request.method):
            self._check(request, request.endpoint)

    def _check(self, request: Any, route: str) -> None:
        rule = request.url_rule if request.method == "OPTIONS" else None
        if rule is not None and getattr(rule, "provide_automatic_options", False):
            return  # Flask answers this itself, and no view runs.
        environ, terms = request.environ, self._terms.of(request, self._wait)
        if (context := open_context_in(environ)) is None:
            context = environ[TO_COMPLETE] = open_context(environ, headers.TEXT)
        try:
            decision = self._charge(route, context, request, terms)
        except RateLimited as raised:
            if raised.response is not None:  # `on_limited` may return whatever a view may.
                raised.response = flask.make_response(raised.response)
            raise
        if decision is not None:
            environ[DECISION] = decision

    def _view_of(self, request: Any) -> RequestView:
        return read_environ(request.environ)

    def _wait(self, coroutine: Any) -> Any:
        return flask.current_app.ensure_sync(awaited)(coroutine)

    def _submitted(self, request: Any) -> object:
        return request.form or request.get_json(force=True, silent=True)

    def _find_routes(self) -> None:
        if flask.has_app_context() and not flask.has_request_context():
            app: Any = flask.current_app._get_current_object()  # type: ignore[attr-defined]
            ours = (e for e in layers(app.wsgi_app) if isinstance(e, RateLimitMiddleware))
            _bind_app(app, next((each._guard for each in ours), None))

    def _is_in_a_command(self) -> bool:
        """An app factory is not in one, though `flask run` or any other command may call it."""
        command = click.get_current_context(silent=True)
        script = command and command.find_object(flask.cli.ScriptInfo)
        app = getattr(script, "_loaded_app", None)
        return app is not None and __name__ not in app.extensions


def _is_static(app: flask.Flask, endpoint: str | None) -> bool:
    owner, _, name = (endpoint or "").rpartition(".")
    holder = app.blueprints.get(owner) if owner else app
    return name == "static" and holder is not None and holder.has_static_folder


def _is_left_to(holder: object, app: flask.Flask, endpoint: str | None, method: str) -> bool:
    """Whether no limit of the view, or of a blueprint inside `holder`, counts this method."""
    if endpoint is None or _is_static(app, endpoint):
        return False
    view = app.view_functions.get(endpoint)
    view_class = getattr(view, "view_class", None)
    if _any_counts(limits_on(view), method):
        return False
    if view_class is not None:
        name = "get" if method == "HEAD" and not hasattr(view_class, "head") else method.lower()
        listed = getattr(view_class, "method_decorators", ())  # Flask-RESTful's.
        listed = listed.get(name, ()) if isinstance(listed, dict) else listed
        own = limits_on(view_class, "dispatch_request") + limits_on(view_class, name)
        if _any_counts((*own, *listed), method):
            return False
    while endpoint := endpoint.rpartition(".")[0]:
        blueprint = app.blueprints.get(endpoint)
        if blueprint is holder or _any_counts(limits_on(blueprint), method):
            return blueprint is holder
    return holder is app


def _any_counts(decorators: Iterable[object], method: str) -> bool:
    return any(isinstance(each, rate_limit) and each._counts(method) for each in decorators)


def _is_being_defined(view: Any, caller: FrameType) -> bool:
    """Whether the caller is the view's own list of decorators."""
    code = getattr(view, "__code__", None)
    if code is None or code.co_name == "<lambda>" or code.co_filename != caller.f_code.co_filename:
        return False
    return bool(code.co_firstlineno <= caller.f_lineno <= max(n or 0 for *_, n in code.co_lines()))


def _name_of(target: flask.Blueprint | flask.Flask) -> str:
    """A blueprint's name as it is registered, which tells nested ones with equal names apart."""
    registered = flask.current_app.blueprints
    return next((f"{n}.*" for n in flask.request.blueprints if registered.get(n) is target), "*")


@flask.request_started.connect
def _prepare(app: flask.Flask, **_: Any) -> None:
    """Before an app's first request, when all its views are known."""
    if __name__ in app.extensions:
        return
    with _preparing:
        if __name__ not in app.extensions:
            hook_into_flask(app)
            app.after_request_funcs[None].insert(0, complete)
            _add_late_checks(app)
            for views in (app.view_functions, *_error_handlers(app)):
                views.update({name: _with_missed_limits(view) for name, view in views.items()})
            context = open_context_in(flask.request.environ)
            _bind_app(app, context and context.guard)
            app.extensions[__name__] = True


def _add_late_checks(app: flask.Flask) -> None:
    """An app has only the functions that a blueprint had when it was registered."""
    for name, blueprint in app.blueprints.items():
        for check in blueprint.before_request_funcs.get(None, ()):
            if isinstance(check, _CheckWithin) and check not in app.before_request_funcs[name]:
                app.before_request_funcs[name].append(check)


def _bind_app(app: flask.Flask, outer: Any) -> None:
    for name, holder in {"*": app, **{f"{n}.*": b for n, b in app.blueprints.items()}}.items():
        bind_all(name, [each for each in limits_on(holder) if not each._is_default], outer)
        defaults = [each for each in limits_on(holder) if each._is_default]
        for endpoint in app.view_functions if defaults else ():
            if any(_is_left_to(holder, app, endpoint, each.upper()) for each in http_method_funcs):
                bind_all(endpoint, defaults, outer)
    for handler in (each for handlers in _error_handlers(app) for each in handlers.values()):
        bind_all(f"errorhandler {getattr(handler, '__name__', '')}", limits_on(handler), outer)
    for endpoint, view in app.view_functions.items():
        view_class = getattr(view, "view_class", None)
        on_class = limits_on(view_class, "dispatch_request")
        bind_all(endpoint, limits_on(_with_missed_limits(view)) + on_class, outer)
        for method in http_method_funcs if view_class else ():
            bind_all(f"{endpoint}.{method}", limits_on(view_class, method), outer)


def _error_handlers(app: flask.Flask) -> list[dict[Any, Any]]:
    return [each for by_status in app.error_handler_spec.values() for each in by_status.values()]


def _with_missed_limits(view: ViewFunction) -> ViewFunction:
    """A `@rate_limit` above `@app.route` wraps a view too late for Flask to see. Apply those."""
    limited = view
    for limit, decorated in getattr(inspect.unwrap(view), _DECORATED, ()):
        if any(layer is view for layer in _wrapped_by(decorated)):
            limited = limit._around(limited)
    return limited


def _wrapped_by(view: Any) -> Iterator[Any]:
    """A view, and each function inside its decorators."""
    while view is not None:
        yield view
        view = getattr(view, "__wrapped__", None)
