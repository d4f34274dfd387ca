"""An app that answers any path, behind each of limitgate's adapters and behind its peer."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import django
import django.conf
import flask
import flask_limiter
import slowapi
from django.core.handlers.wsgi import WSGIHandler
from django.http import JsonResponse
from django.test import override_settings
from django.urls import path
from django_ratelimit.decorators import ratelimit
from fastapi import Depends, FastAPI, Request, Response
from slowapi.util import get_remote_address
from starlette.applications import Starlette
from starlette.routing import Route

from benchmarks import calling, middleware
from benchmarks.harness import Batch
from benchmarks.routes import RATE, PlainRoute
from limitgate import Limiter, asgi, wsgi


class Adapter(NamedTuple):
    call: Callable[..., Batch]
    bare: Any
    peer: Any
    #: Gives the app under a limiter that has a policy named "open".
    under: Callable[[Limiter], Any]
    peer_has_headers: bool = True
    is_route_limit: bool = False


def unchanged(view: Any) -> Any:
    return view


def starlette_app() -> Starlette:
    return Starlette(routes=[Route("/{rest:path}", middleware.items)])


def flask_app(decorator: Any = unchanged) -> flask.Flask:
    app = flask.Flask(__name__)
    app.get("/<path:rest>")(decorator(lambda rest: {"count": 1}))
    return app


def middlewares() -> dict[str, Adapter]:
    on_asgi, on_wsgi = middleware.asgi_apps(starlette_app), middleware.wsgi_apps(flask_app)

    def adapter(call: Any, apps: dict[str, Any], kind: Any) -> Adapter:
        bare = apps["bare"]
        return Adapter(call, bare, apps["peer"], lambda limiter: kind(bare, limiter=limiter))

    return {
        "ASGI": adapter(calling.asgi, on_asgi, asgi.RateLimitMiddleware),
        "WSGI": adapter(calling.wsgi, on_wsgi, wsgi.RateLimitMiddleware),
    }


def fastapi_route() -> Adapter:
    from limitgate.fastapi import RateLimit

    peer = slowapi.Limiter(get_remote_address, headers_enabled=True)

    def app(decorator: Any = unchanged, *limits: Any) -> FastAPI:
        async def items(request: Request, response: Response) -> dict[str, int]:
            return {"count": 1}

        made = FastAPI()
        made.state.limiter = peer
        if not limits:
            made.router.route_class = PlainRoute
        made.get("/{rest:path}", dependencies=[*map(Depends, limits)])(decorator(items))
        return made

    def under(limiter: Limiter) -> FastAPI:
        return app(unchanged, RateLimit(limiter=limiter, policy="open"))

    return Adapter(calling.asgi, app(), app(peer.limit(RATE)), under, is_route_limit=True)


def flask_route() -> Adapter:
    from limitgate.flask import rate_limit

    address = flask_limiter.util.get_remote_address
    theirs = flask_limiter.Limiter(address, headers_enabled=True, storage_uri="memory://")
    peer = flask_app(theirs.limit(RATE))
    peer.limiter = theirs
    theirs.init_app(peer)

    def under(limiter: Limiter) -> flask.Flask:
        return flask_app(rate_limit(limiter=limiter, policy="open"))

    return Adapter(calling.wsgi, flask_app(), peer, under, is_route_limit=True)


def django_adapters() -> dict[str, Adapter]:
    django.conf.settings.configure(ROOT_URLCONF=ModuleType("urls"), ALLOWED_HOSTS=["*"])
    django.conf.settings.ROOT_URLCONF.urlpatterns = []
    django.setup()
    from limitgate.django import rate_limit

    def app(decorator: Any = unchanged, **settings: Any) -> WSGIHandler:
        urls = ModuleType("urls")
        urls.urlpatterns = [path("<path:rest>", decorator(lambda request, rest: JsonResponse({})))]
        with override_settings(**settings):
            handler = WSGIHandler()
        handler.request_class = type("Request", (handler.request_class,), {"urlconf": urls})
        return handler

    def decorated(limiter: Limiter) -> WSGIHandler:
        return app(rate_limit(limiter=limiter, policy="open"))

    def behind_middleware(limiter: Limiter) -> WSGIHandler:
        return app(LIMITGATE=limiter, MIDDLEWARE=["limitgate.django.RateLimitMiddleware"])

    peer = app(ratelimit(key="ip", rate="1000000000/m"))
    return {
        "Django's middleware": Adapter(calling.wsgi, app(), peer, behind_middleware, False),
        "Django `rate_limit`": Adapter(calling.wsgi, app(), peer, decorated, False, True),
    }


def all_adapters() -> dict[str, Adapter]:
    routes = {"FastAPI `RateLimit`": fastapi_route(), "Flask `rate_limit`": flask_route()}
    return middlewares() | routes | django_adapters()
