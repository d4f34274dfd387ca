"""`rate_limit`, which limits a Flask view or a blueprint."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import flask
from flask.views import View, http_method_funcs

from limitgate import headers
from limitgate.door import ANSWERABLE, ANSWERED
from limitgate.headers import TEXT
from limitgate.limiter import Limiter
from limitgate.plan import Names
from limitgate.routes import RouteLimit, door_for
from limitgate.ticket import Ticket, by_failure, by_response, slots, tickets_in
from limitgate.wsgi.environ import DECISION, App, read_environ
from limitgate.wsgi.middleware import answer
from limitgate.wsgi.watch import ReleasingBody

__all__ = ["rate_limit"]

Target = TypeVar("Target")
ViewFunction = Callable[..., Any]

_WRAPPERS = "_limitgate_wrappers"


def rate_limit(
    rate: str | None = None,
    *,
    limiter: Limiter | None = None,
    policy: Names = None,
    key: Any = None,
    cost: Any = None,
    tier: Any = None,
    **options: Any,
) -> Callable[[Target], Target]:
    """A decorator for a view function, a view class or one of its methods, or a blueprint.

    Give a rate string, or `limiter` and `policy`. Each of `key`, `cost` and `tier` may be a
    function of the request. A blueprint's views share their counters.
    """
    limit = RouteLimit(rate, limiter, policy, (key, cost, tier), options)

    def decorate(target: Any) -> Any:
        if isinstance(target, flask.Blueprint | flask.Flask):
            target.before_request(functools.partial(_admit, limit, f"{target.name}.*"))
        elif isinstance(target, type) and issubclass(target, View):
            target.decorators = [*target.decorators, functools.partial(_limited, limit)]
        else:
            limited = _limited(limit, target)
            if inspect.isfunction(innermost := inspect.unwrap(target)):
                vars(innermost).setdefault(_WRAPPERS, []).append((limit, limited))
            return limited
        return target

    return decorate


def _limited(limit: RouteLimit, view: ViewFunction) -> ViewFunction:
    name = getattr(view, "__name__", "")
    method = f".{name}" if name in http_method_funcs else ""
    is_async = inspect.iscoroutinefunction(view)

    @functools.wraps(view)
    def limited(*args: Any, **kwargs: Any) -> Any:
        _admit(limit, None, method)
        return (flask.current_app.ensure_sync(view) if is_async else view)(*args, **kwargs)

    return limited


def _admit(limit: RouteLimit, route: str | None, method: str = "") -> None:
    request: Any = flask.request._get_current_object()  # type: ignore[attr-defined]
    if request.method == "OPTIONS" and getattr(
        request.url_rule, "provide_automatic_options", False
    ):
        return  # Flask answers this itself, and no view runs.
    environ, terms = request.environ, limit.terms_for(request)
    if limit.has_callables:
        key, cost, tier = (_awaited(each) for each in terms)
        terms = key, cost, tier
    ticket = limit.admit(
        route or f"{request.endpoint}{method}", read_environ(environ), environ, terms
    )
    if ticket is not None:
        environ[DECISION] = ticket.join(environ)
        flask.after_this_request(functools.partial(_finish, ticket, environ))


def _awaited(value: Any) -> Any:
    async def wait() -> Any:
        return await value

    return flask.current_app.ensure_sync(wait)() if inspect.isawaitable(value) else value


def _finish(ticket: Ticket, environ: dict[str, Any], response: flask.Response) -> flask.Response:
    lines = response.headers.to_wsgi_list()
    if ticket.match.watched:
        ticket.settle(by_response(response.status_code, response.headers.get, False))
        if ticket.match.holds and response.is_streamed:
            response.response = ReleasingBody(
                ticket, response.response, headers.content_length(lines)
            )
        else:
            ticket.settle(slots)
    if ticket.shown is not None and ANSWERED not in environ:
        counted = door_for(environ, TEXT).rate_headers.added_to(lines, ticket.shown)
        if counted[: len(lines)] == lines:
            del counted[: len(lines)]
        else:
            response.headers.clear()
        for name, value in counted:
            response.headers.add(name, value)
    return response


@flask.request_started.connect
def _prepare(app: flask.Flask, **_: Any) -> None:
    """Before an app's first request, when all its views are known."""
    if __name__ not in app.extensions:
        for kind in ANSWERABLE:
            app.error_handler_spec[None][None].setdefault(kind, _answer)
        app.view_functions.update(_with_missed_limits(app.view_functions))
        app.extensions[__name__] = True


def _answer(raised: Exception) -> App:
    environ = flask.request.environ
    environ[ANSWERED] = True
    return functools.partial(answer, door_for(environ, TEXT), raised)


@flask.got_request_exception.connect
def _settle_after_failure(app: flask.Flask, exception: Exception, **_: Any) -> None:
    """In debug mode there will be no response for `_finish` to see."""
    for ticket in tickets_in(flask.request.environ):
        ticket.settle(by_failure(exception))
        ticket.settle(slots)


def _with_missed_limits(views: dict[str, ViewFunction]) -> dict[str, ViewFunction]:
    """A `@rate_limit` above `@app.route` wraps a view too late for Flask to see. Apply those."""
    routed = {id(layer) for view in views.values() for layer in _layers(view)}
    limited: dict[str, ViewFunction] = {}
    for endpoint, view in views.items():
        for limit, wrapper in getattr(inspect.unwrap(view), _WRAPPERS, ()):
            if id(wrapper) not in routed and any(layer is view for layer in _layers(wrapper)):
                limited[endpoint] = _limited(limit, limited.get(endpoint, view))
    return limited


def _layers(view: Any) -> Iterator[Any]:
    while view is not None:
        yield view
        view = getattr(view, "__wrapped__", None)
