"""The response of an app's own handler for `RateLimited` gets the headers that it lacks."""

import types

import falcon
import fastapi
import flask
import litestar
import pytest
import quart
from django.http import HttpResponse
from django.test import Client, override_settings
from django.urls import path

from limitgate import Limiter, RateLimited, asgi, wsgi
from limitgate.fastapi import RateLimit
from limitgate.flask import rate_limit
from tests.apps.test_catchers import over_asgi
from tests.support.adapters import call_wsgi, wsgi_environ
from tests.support.framework_adapters import MIDDLEWARE


def over_wsgi(app):
    return lambda: call_wsgi(app, wsgi_environ("/x"))


def with_flask(view, status, headers, is_route=False):
    app = flask.Flask(__name__)
    app.get("/x")(rate_limit("1/hour")(lambda: "a") if is_route else view)
    app.register_error_handler(RateLimited, lambda error: ("no", status, headers))
    return over_wsgi(app if is_route else wsgi.RateLimitMiddleware(app, "9/hour"))


def with_fastapi(view, status, headers, is_route=False):
    app = fastapi.FastAPI()
    app.add_exception_handler(RateLimited, lambda *_: fastapi.Response("no", status, headers))
    if is_route:
        app.middleware("http")(lambda request, call_next: call_next(request))  # In another task.
        app.get("/x", dependencies=[fastapi.Depends(RateLimit("1/hour"))])(lambda: "a")
    else:
        app.get("/x")(view)
        app.add_middleware(asgi.RateLimitMiddleware, rate="9/hour")
    return over_asgi(app)


def with_quart(view, status, headers):
    async def handle():
        return view()

    app = quart.Quart(__name__)
    app.get("/x")(handle)
    app.register_error_handler(RateLimited, lambda error: ("no", status, headers))
    return over_asgi(asgi.RateLimitMiddleware(app, "9/hour"))


def with_litestar(view, status, headers):
    @litestar.get("/x")
    async def handle() -> str:
        return view()

    def refuse(request, error):
        return litestar.Response(b"no", status_code=status, headers=headers, media_type="text/html")

    app = litestar.Litestar([handle], exception_handlers={RateLimited: refuse}, logging_config=None)
    return over_asgi(asgi.RateLimitMiddleware(app, "9/hour"))


def with_falcon(view, status, headers):
    def refuse(req, resp, error, params):
        resp.status, resp.text = status, "no"
        resp.set_headers(headers)

    app = falcon.App()
    app.add_route("/x", types.SimpleNamespace(on_get=lambda req, resp: view()))
    app.add_error_handler(RateLimited, refuse)
    return over_wsgi(wsgi.RateLimitMiddleware(app, "9/hour"))


APPS = [with_flask, with_fastapi, with_quart, with_litestar, with_falcon]


@pytest.fixture
def view():
    budget = Limiter("1/hour")

    def spend():
        with budget.reserve("k"):
            return "a"

    return spend


def figures(response):
    return [response[name] for name in ("Retry-After", "X-RateLimit-Limit")]


@pytest.mark.parametrize("make", APPS)
@pytest.mark.parametrize(("headers", "wait"), [({}, "3600"), ({"Retry-After": "7"}, "7")])
def test_for_a_refusal_in_a_view(make, view, headers, wait):
    get = make(view, 429, headers)
    _, refused = get(), get()
    assert (refused.status, refused.body, figures(refused)) == (429, b"no", [wait, "1"])
    assert refused.all("Retry-After") == [wait]


@pytest.mark.parametrize("make", [with_flask, with_fastapi])
@pytest.mark.parametrize("status", [429, 503])
def test_for_a_route_limit(make, status):
    get = make(None, status, {}, is_route=True)
    _, refused = get(), get()
    assert (refused.status, refused.body, figures(refused)) == (status, b"no", ["3600", "1"])


@pytest.mark.parametrize("make", APPS)
def test_an_app_that_serves_the_request_after_all_shows_no_refusal(make, view):
    get = make(view, 200, {})
    _, served = get(), get()
    assert "Retry-After" not in served and served["X-RateLimit-Limit"] == "9"


def test_for_a_django_view_that_catches_it(view):
    def catching(request):
        try:
            return HttpResponse(view())
        except RateLimited:
            return HttpResponse("no", status=429)

    urls = types.ModuleType("urls")
    urls.urlpatterns = [path("", catching)]
    with override_settings(ROOT_URLCONF=urls, MIDDLEWARE=MIDDLEWARE, LIMITGATE={"limit": 9}):
        _, refused = Client().get("/"), Client().get("/")
    assert figures(refused) == ["3600", "1"]


def test_an_earlier_requests_refusal_is_not_shown(view):
    view()
    assert with_flask(view, 200, {})().status == 200
    refused = with_flask(lambda: ("upstream says no", 429), 429, {})()
    assert refused.status == 429 and "Retry-After" not in refused
