"""A refusal is a 429, whichever framework or extension sees the exception first."""

import asyncio
import itertools

import falcon
import falcon.asgi
import fastapi
import flask
import flask_restful
import flask_restx
import flask_smorest
import litestar
import pytest
import quart
import sanic
from litestar.middleware import DefineMiddleware
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route, WebSocketRoute

from limitgate import Limiter, RateLimited, asgi, wsgi
from limitgate.fastapi import RateLimit
from limitgate.flask import rate_limit
from tests.support.adapters import asgi_response, call_asgi, call_wsgi, http_scope, wsgi_environ

_numbers = itertools.count()


@pytest.fixture
def spend():
    """Gives "a" once, and then raises `RateLimited`."""
    budget = Limiter("1/hour")

    def once():
        with budget.reserve("k"):
            return "a"

    return once


def with_flask(spend, worded, extension=None):
    app = flask.Flask(__name__)
    app.wsgi_app = wsgi.RateLimitMiddleware(app.wsgi_app, "9/hour")
    if extension is None:
        app.get("/x")(spend)
    else:
        resource = type("X", (extension.Resource,), {"get": lambda self: spend()})
        extension.Api(app).add_resource(resource, "/x")
    app.register_error_handler(Exception, lambda error: ("failed", 500))
    if worded:
        app.register_error_handler(429, lambda error: (worded(error), 429))
    return lambda: call_wsgi(app, wsgi_environ("/x"))


def with_smorest(spend, worded):
    app, blueprint = flask.Flask(__name__), flask_smorest.Blueprint("x", __name__)
    app.config.update(API_TITLE="x", API_VERSION="1", OPENAPI_VERSION="3.0.2")
    blueprint.route("/x")(rate_limit("9/hour")(spend))
    flask_smorest.Api(app).register_blueprint(blueprint)
    if worded:
        app.register_error_handler(429, lambda error: (worded(error), 429))
    return lambda: call_wsgi(app, wsgi_environ("/x"))


def over_asgi(app):
    return lambda: asgi_response(app, full_scope())


def full_scope(target="/x", **others):
    server = {"http_version": "1.1", "scheme": "http", "server": ("example.test", 80)}
    scope = http_scope(target, lines=[("Host", "example.test")])
    return scope | server | {"asgi": {"version": "3.0", "spec_version": "2.3"}} | others


def with_starlette(spend, worded, is_around=False):
    handlers = {429: lambda request, error: PlainTextResponse(worded(error), 429)} if worded else {}
    route = Route("/x", lambda request: PlainTextResponse(spend()))
    app = Starlette(routes=[route], exception_handlers=handlers)
    if is_around:
        return over_asgi(asgi.RateLimitMiddleware(app, "9/hour"))
    app.add_middleware(asgi.RateLimitMiddleware, rate="9/hour")
    return over_asgi(app)


def with_fastapi(spend, worded):
    async def handler(request, error):
        return PlainTextResponse(worded(error), 429)

    app = fastapi.FastAPI(exception_handlers={429: handler} if worded else {})
    app.get("/x", dependencies=[RateLimit("9/hour")])(spend)
    return over_asgi(app)


def with_litestar(spend, worded, is_around=False):
    @litestar.get("/x")
    async def view() -> str:
        return spend()

    def handler(request, error):
        return litestar.Response(worded(error), status_code=429, media_type="text/plain")

    inside = [] if is_around else [DefineMiddleware(asgi.RateLimitMiddleware, rate="9/hour")]
    handlers = {429: handler} if worded else {}
    app = litestar.Litestar(
        [view], middleware=inside, exception_handlers=handlers, logging_config=None
    )
    return over_asgi(asgi.RateLimitMiddleware(app, "9/hour") if is_around else app)


def with_quart(spend, worded):
    app = quart.Quart(__name__)
    app.asgi_app = asgi.RateLimitMiddleware(app.asgi_app, "9/hour")
    app.get("/x")(spend)
    app.register_error_handler(Exception, lambda error: ("failed", 500))
    if worded:
        app.register_error_handler(429, lambda error: (worded(error), 429))
    return over_asgi(app)


def with_falcon(spend, worded):
    class Resource:
        def on_get(self, req, resp):
            resp.text = spend()

    (app := falcon.App()).add_route("/x", Resource())
    limited = wsgi.RateLimitMiddleware(app, "9/hour")
    return lambda: call_wsgi(limited, wsgi_environ("/x"))


def with_async_falcon(spend, worded):
    class Resource:
        async def on_get(self, req, resp):
            resp.text = spend()

    (app := falcon.asgi.App()).add_route("/x", Resource())
    return over_asgi(asgi.RateLimitMiddleware(app, "9/hour"))


def with_sanic(spend, worded):
    app = sanic.Sanic(f"app{next(_numbers)}", configure_logging=False)
    app.config.update(TOUCHUP=False, MOTD=False, LOG_EXTRA=False)
    app.add_route(lambda request: sanic.text(spend()), "/x", name="x")
    app.asgi = True
    asyncio.run(app._startup())
    return over_asgi(asgi.RateLimitMiddleware(app, "9/hour"))


WORDING = {
    "flask": with_flask,
    "flask-restful": lambda *given: with_flask(*given, flask_restful),
    "flask-restx": lambda *given: with_flask(*given, flask_restx),
    "flask-smorest": with_smorest,
    "starlette": with_starlette,
    "around starlette": lambda *given: with_starlette(*given, is_around=True),
    "fastapi": with_fastapi,
    "litestar": with_litestar,
    "around litestar": lambda *given: with_litestar(*given, is_around=True),
    "quart": with_quart,
}
APPS = WORDING | {"falcon": with_falcon, "falcon asgi": with_async_falcon, "sanic": with_sanic}


@pytest.mark.parametrize("name", APPS)
def test_a_refusal_in_a_handler_is_the_standard_429(name, spend, caplog):
    get = APPS[name](spend, None)
    served, refused = get(), get()
    assert (served.status, served["X-RateLimit-Remaining"]) == (200, "8")
    assert (refused.status, refused.json()["policy"]) == (429, "1/hour")
    assert (refused["Retry-After"], refused["X-RateLimit-Limit"]) == ("3600", "1")
    assert refused["Content-Type"] == "application/json"
    assert not [each for each in caplog.records if each.levelname == "ERROR"]


@pytest.mark.parametrize("name", WORDING)
def test_the_apps_handler_for_429_words_it(name, spend):
    get = APPS[name](spend, lambda error: f"slow down: {error.__cause__.decision.policy}")
    _, refused = get(), get()
    assert (refused.status, refused.body) == (429, b"slow down: 1/hour")
    assert (refused["Retry-After"], refused["X-RateLimit-Limit"]) == ("3600", "1")


def test_a_written_refusal_comes_before_the_apps_handler():
    app = flask.Flask(__name__)
    app.get("/")(rate_limit("1/hour", refusal={"body": "later"})(lambda: "a"))
    app.register_error_handler(429, lambda error: ("slow down", 429))
    assert [app.test_client().get("/").text for _ in "ab"] == ["a", "later"]


@pytest.mark.parametrize("extension", [None, flask_restx])
def test_a_handler_for_the_exception_itself_is_kept(extension):
    app = flask.Flask(__name__)
    view = rate_limit("1/hour")(lambda *_: "a")
    if extension is None:
        app.get("/x")(view)
    else:
        (api := extension.Api(app)).add_resource(
            type("X", (extension.Resource,), {"get": view}), "/x"
        )
    (api if extension else app).errorhandler(RateLimited)(lambda error: ({"message": "no"}, 402))
    assert [app.test_client().get("/x").status_code for _ in "ab"] == [200, 402]


@pytest.mark.parametrize("extension", [flask_restful, flask_restx])
@pytest.mark.parametrize("way", ["decorators", "method_decorators", "get"])
def test_a_limit_on_a_resource(extension, way):
    def get(self):
        return "a"

    app, limit = flask.Flask(__name__), rate_limit("2/hour")
    rate_limit("1/hour", default=True)(app)
    members = {"get": get} | {way: limit(get) if way == "get" else [limit]}
    extension.Api(app).add_resource(type("X", (extension.Resource,), members), "/x")
    assert [app.test_client().get("/x").status_code for _ in "abc"] == [200, 200, 429]


@pytest.mark.parametrize("status", [404, 500])
def test_a_limit_on_an_error_handler(status):
    app = flask.Flask(__name__)
    app.get("/500")(lambda: 1 / 0)

    @app.errorhandler(status)
    @rate_limit("1/hour")
    def failed(error):
        return "no", status

    sent = [app.test_client().get(f"/{status}") for _ in "ab"]
    assert [each.status_code for each in sent] == [status, 429]
    assert sent[1].json["policy"] == "1/hour errorhandler failed"


def test_litestar_has_one_limit_for_all_the_routes_of_a_definition():
    def handlers(*paths):
        async def view() -> str:
            return "a"

        return [litestar.get(path, name=path)(view) for path in paths]

    def limit(count, **named):
        return [DefineMiddleware(asgi.RateLimitMiddleware, limit=count, **named)]

    routers = [
        litestar.Router(f"/{n}", route_handlers=handlers(f"/{n}"), middleware=limit(1, name=n))
        for n in "de"
    ]
    app = litestar.Litestar(
        [*handlers("/a", "/b", "/c"), *routers], middleware=limit(10), logging_config=None
    )
    paths = ["/d/d", "/e/e", "/d/d", *["/a", "/b", "/c"] * 3]
    sent = [asgi_response(app, full_scope(path)).status for path in paths]
    assert sent == [200, 200, 429, *[200] * 8, 429]


def sockets(overspend):
    async def talk(socket: fastapi.WebSocket):
        await socket.accept()
        overspend()

    async def bare(scope, receive, send):
        await send({"type": "websocket.accept"})
        overspend()

    @litestar.websocket("/x")
    async def in_litestar(socket: litestar.WebSocket) -> None:
        await talk(socket)

    class Resource:
        async def on_websocket(self, req, socket):
            await talk(socket)

    in_fastapi, in_quart, in_falcon = fastapi.FastAPI(), quart.Quart(__name__), falcon.asgi.App()
    in_fastapi.websocket("/x", dependencies=[RateLimit("9/hour")])(talk)
    in_falcon.add_route("/x", Resource())

    @in_quart.websocket("/x")
    async def socket():
        await talk(quart.websocket)

    apps = [bare, Starlette(routes=[WebSocketRoute("/x", talk)]), in_quart, in_falcon]
    apps.append(litestar.Litestar([in_litestar], logging_config=None))
    return [in_fastapi, *map(asgi.RateLimitMiddleware, apps)]


def test_a_refusal_in_an_accepted_websocket_closes_it_with_1013():
    for app in sockets(lambda: Limiter("1/hour").reserve("k", cost=2).__enter__()):
        scope = full_scope(type="websocket", scheme="ws", subprotocols=[], extensions={})
        del scope["method"]
        sent = asyncio.run(call_asgi(app, scope, [{"type": "websocket.connect"}]))
        assert [(each["type"], each.get("code")) for each in sent] == [
            *[("websocket.accept", None), ("websocket.close", 1013)]
        ], app
