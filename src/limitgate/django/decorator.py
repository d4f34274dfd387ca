"""`rate_limit`, which limits a Django view."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from asgiref.sync import iscoroutinefunction
from django.views import View

from limitgate._core.errors import HandledError, PolicyError
from limitgate._http.routes import LIMITS, limits_on
from limitgate.django import ninja_hooks, rest_hooks
from limitgate.django.exchange import Exchange, answer
from limitgate.django.limits import ViewLimit
from limitgate.django.site import route_of

Target = TypeVar("Target")
ViewFunction = Callable[..., Any]


class rate_limit(ViewLimit):
    """A decorator for a view function, sync or async, or a view class or one of its methods.

    Give a rate, or `limiter` and `policy`. Each of `rate`, `key`, `cost`, `tier` and `skip` may be
    a function of the request.
    """

    def __call__(self, target: Target) -> Target:
        decorated: Any = target
        if not callable(target):  # `@rate_limit` alone has taken the view for a rate function.
            raise PolicyError('give a rate, as in @rate_limit("5/minute")')
        if isinstance(target, type):
            decorated.dispatch = self._around(decorated.dispatch)
            return target
        return self._around(decorated)  # type: ignore[return-value]

    def _around(self, view: ViewFunction) -> ViewFunction:
        name = getattr(view, "__name__", "")
        is_method, by_viewset = name in View.http_method_names, not hasattr(view, "cls")

        def route_for(request: Any, is_member: bool) -> str:
            """`is_member` is true of a function that shares its URL with others."""
            route = route_of(request, view, by_viewset)
            is_member = is_member or is_method or ninja_hooks.OPERATION in vars(request)
            return f"{route} {name}" if is_member else route

        @functools.wraps(view)
        async def limited_async(*args: Any, **kwargs: Any) -> Any:
            request = _request_in(args)
            async with Exchange(request) as exchange:
                try:
                    route = route_for(request, _is_action(request))
                    await self._acheck(route, exchange.context, request)
                    exchange.response = await view(*args, **kwargs)
                except HandledError as raised:
                    exchange.response = _answer(raised, request)
            return exchange.response

        @functools.wraps(view)
        def limited(*args: Any, **kwargs: Any) -> Any:
            request = _request_in(args)
            if "_request" in vars(request):  # The view is REST framework's, which answers.
                route = route_for(request, _is_action(request))
                self._check(route, rest_hooks.context_for(request), request)
                return view(*args, **kwargs)
            view_class = _class_of(request, args[0]) if name == "dispatch" else None
            if getattr(view_class, "view_is_async", False):
                return limited_async(*args, **kwargs)
            with Exchange(request) as exchange:
                try:
                    route, context = route_for(request, False), exchange.context
                    if self._terms.have_functions and _is_rest(view_class or view):
                        rest_hooks.defer(request, functools.partial(self._check, route, context))
                        response = view(*args, **kwargs)
                        rest_hooks.run_deferred(request)  # A cache may have answered for the view.
                        exchange.response = response
                    else:
                        self._check(route, context, request)
                        exchange.response = view(*args, **kwargs)
                except HandledError as raised:
                    exchange.response = _answer(raised, request)
            return exchange.response

        wrapper = limited_async if iscoroutinefunction(view) else limited
        setattr(wrapper, LIMITS, (self, *limits_on(view)))
        ninja_hooks.install()
        return wrapper


def _request_in(args: tuple[Any, ...]) -> Any:
    for each in args[:2]:
        if hasattr(each, "META"):
            return each
    return args[0].request


def _answer(raised: Exception, request: Any) -> Any:
    if (operation := getattr(request, ninja_hooks.OPERATION, None)) is not None:
        return operation.api.on_exception(request, raised)
    return answer(raised, False, request)


def _class_of(request: Any, first: Any) -> Any:
    """The class whose `dispatch` this is. `method_decorator` hides the instance."""
    if first is not request:
        return type(first)
    view = getattr(request.resolver_match, "func", None)
    return getattr(view, "view_class", None) or getattr(view, "cls", None)


def _is_rest(view: Any) -> bool:
    return hasattr(getattr(view, "cls", view), "check_throttles")


def _is_action(request: Any) -> bool:
    view = vars(request).get("parser_context", {}).get("view")
    return hasattr(view, "action_map")
