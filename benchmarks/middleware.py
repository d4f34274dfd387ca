"""What each middleware adds to a real app, headers on, beside slowapi's and Flask-Limiter."""

from collections.abc import Iterator
from typing import Any

import flask
import flask_limiter
import slowapi
from fastapi import FastAPI
from slowapi.middleware import SlowAPIASGIMiddleware
from slowapi.util import get_remote_address
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from benchmarks import calling
from benchmarks.harness import Row, added, micros
from limitgate import asgi, wsgi

PLENTY = 10**9


async def items(request: Any = None) -> JSONResponse:
    return JSONResponse({"count": 1})


def starlette_app() -> Starlette:
    return Starlette(routes=[Route("/items", items)])


def fastapi_app() -> FastAPI:
    """Twenty routes. slowapi tries each on every request; the one that is called comes first."""
    app = FastAPI()

    @app.get("/items")
    async def first() -> dict[str, int]:
        return {"count": 1}

    for number in range(19):
        app.add_api_route(f"/other{number}/{{item}}", first)
    return app


def flask_app() -> flask.Flask:
    app = flask.Flask(__name__)
    app.get("/items")(lambda: {"count": 1})
    return app


def asgi_apps(make: Any, **options: Any) -> dict[str, Any]:
    bare, peer = make(), make()
    limits = [f"{PLENTY}/minute"]
    peer.state.limiter = slowapi.Limiter(get_remote_address, limits, headers_enabled=True)
    peer.add_middleware(SlowAPIASGIMiddleware)
    ours = asgi.RateLimitMiddleware(bare, **options or {"limit": PLENTY})
    return {"bare": bare, "ours": ours, "peer": peer}


def wsgi_apps(make: Any, **options: Any) -> dict[str, Any]:
    bare, peer = make(), make()
    peer.limiter = flask_limiter.Limiter(
        flask_limiter.util.get_remote_address,
        app=peer,
        default_limits=[f"{PLENTY}/minute"],
        headers_enabled=True,
        storage_uri="memory://",
    )
    ours = wsgi.RateLimitMiddleware(bare.wsgi_app, **options or {"limit": PLENTY})
    return {"bare": bare.wsgi_app, "ours": ours, "peer": peer.wsgi_app}


def run() -> Iterator[Row]:
    for name, apps, call, must, aim in [
        ("ASGI, FastAPI with 20 routes", asgi_apps(fastapi_app), calling.asgi, 10, 15),
        ("ASGI, Starlette with one route", asgi_apps(starlette_app), calling.asgi, 10, 15),
        ("WSGI, Flask", wsgi_apps(flask_app), calling.wsgi, 12, 25),
    ]:
        cost = added({who: call(app, limited=who != "bare") for who, app in apps.items()})
        yield Row(
            name, micros(cost["ours"]), micros(cost["peer"]), cost["peer"] / cost["ours"], must, aim
        )
