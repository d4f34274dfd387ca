"""Django's middleware and each framework's route limit as adapters, on apps that answer any path.

The apps let exceptions out, so that a test sees them as it does through the middlewares.
"""

import contextlib
import types

import django
import fastapi
import flask
from django.conf import settings
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.http import HttpResponse
from django.test import override_settings
from django.urls import re_path

import limitgate.django
import limitgate.fastapi
import limitgate.flask
from limitgate import asgi, wsgi
from tests.support.adapters import FakeAdapter, asgi_response, call_wsgi, http_scope, wsgi_environ

MIDDLEWARE = ["limitgate.django.RateLimitMiddleware"]
METHODS = ["GET", "HEAD", "POST", "PUT", "OPTIONS"]

if not settings.configured:
    apps = ["django.contrib.auth", "django.contrib.contenttypes", "limitgate.django"]
    settings.configure(ALLOWED_HOSTS=["*"], SECRET_KEY="test", INSTALLED_APPS=apps)
    django.setup()


class RouteAdapter(FakeAdapter):
    """An app with route limits. A subclass names its `limit`, and builds the app in `_build`.

    `limits` cover every path. Each of `paths` is a route of its own with the same limits. `under`
    is the limiter of a middleware around them.
    """

    abilities = frozenset({"response", "app", "route"})

    def __init__(self, *limits, paths=(), under=None):
        self._build(limits, paths, under)

    def context(self):
        """What code outside a request needs around it to reach this app."""
        return contextlib.nullcontext()


class FastapiAdapter(RouteAdapter):
    limit = limitgate.fastapi.RateLimit

    def _build(self, limits, paths, under):
        async def view(request: fastapi.Request):
            status, lines = self.serve(request.headers.items())
            return fastapi.Response("ok", status, dict(lines))

        self.app = fastapi.FastAPI(openapi_url=None)
        self.app.add_api_route("/unlimited", lambda: None)
        dependencies = [fastapi.Depends(limit) for limit in limits]
        for path in (*paths, "/{rest:path}"):
            self.app.add_api_route(path, view, methods=METHODS, dependencies=dependencies)
        if under:
            self.app.add_middleware(asgi.RateLimitMiddleware, limiter=under)

    def context(self):
        """A dependency cannot find its app until that has served some request."""
        self.send("/unlimited", peer="198.51.100.1")
        return super().context()

    def _send(self, *request):
        return asgi_response(self.app, http_scope(*request))


def _decorated(view, limits):
    for limit in reversed(limits):
        view = limit(view)
    return view


class FlaskAdapter(RouteAdapter):
    limit = staticmethod(limitgate.flask.rate_limit)

    def _build(self, limits, paths, under):
        def view(**_):
            status, lines = self.serve(flask.request.headers.items())
            return "ok", status, lines

        self.app = flask.Flask(__name__, static_folder=None)
        self.app.testing, self.app.url_map.merge_slashes = True, False
        for path in paths:
            self.app.add_url_rule(path, path, _decorated(view, limits), methods=METHODS)
        catch_all = _decorated(view, limits)
        for path in ("/", "/<path:rest>"):
            self.app.add_url_rule(path, "rest", catch_all, methods=METHODS)
        if under:
            self.app.wsgi_app = wsgi.RateLimitMiddleware(self.app.wsgi_app, limiter=under)

    def context(self):
        return self.app.app_context()

    def _send(self, *request):
        return call_wsgi(self.app, wsgi_environ(*request))


class DjangoViewAdapter(RouteAdapter):
    limit = staticmethod(limitgate.django.rate_limit)
    server = WSGIHandler

    def _build(self, limits, paths, under):
        urls = types.ModuleType("urls")
        urls.urlpatterns = self._patterns(limits, paths)
        self._settings = {"ROOT_URLCONF": urls, "DEBUG_PROPAGATE_EXCEPTIONS": True}
        if under:
            self._settings |= {"MIDDLEWARE": MIDDLEWARE, "LIMITGATE": under}
        with self.context():
            self.app = self.server()

    def _patterns(self, limits, paths):
        return [
            re_path(pattern, _decorated(self._view(), limits))
            for pattern in (*(f"^{path[1:]}$" for path in paths), "")
        ]

    def _view(self):
        def view(request):
            status, lines = self.serve(request.headers.items())
            return HttpResponse("ok", status=status, headers=dict(lines))

        return view

    def context(self):
        return override_settings(**self._settings)

    def _send(self, *request):
        with self.context():
            return call_wsgi(self.app, wsgi_environ(*request))


class DjangoAsyncViewAdapter(DjangoViewAdapter):
    server = ASGIHandler

    def _view(self):
        respond = super()._view()

        async def view(request):
            return respond(request)

        return view

    def _send(self, *request):
        with self.context():
            return asgi_response(self.app, http_scope(*request))


class DjangoAdapter(DjangoViewAdapter):
    """The middleware alone."""

    abilities = FakeAdapter.abilities

    def __init__(self, limiter):
        super().__init__(under=limiter)


class DjangoAsyncAdapter(DjangoAdapter, DjangoAsyncViewAdapter):
    """The middleware alone, under ASGI."""
