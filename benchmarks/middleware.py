"""What each middleware adds to a real app, headers on, beside slowapi's and Flask-Limiter.

Each has an app of its own, so that what it changes in that app counts too. The p99 is
that of the whole request.
"""

from collections.abc import Iterator, Sequence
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
from benchmarks.calling import Visit
from benchmarks.harness import Row, added, micros, p99
from limitgate import asgi, wsgi

PLENTY = 10**9
RATES = (f"{PLENTY}/minute",)
SHORT_FORM = {"limit": PLENTY}


async def items(request: Any = None) -> JSONResponse:
    return JSONResponse({"count": 1})


def starlette_app() -> Starlette:
    return Starlette(routes=[Route("/items", items)])


def fastapi_app() -> FastAPI:
    """Twenty routes. slowapi tries each on every request; those that are called come first."""
    app = FastAPI()

    @app.get("/items")
    async def first() -> dict[str, int]:
        return {"count": 1}

    app.add_api_route("/items/{item}", first)
    for number in range(18):
        app.add_api_route(f"/other{number}/{{item}}", first)
    return app


def flask_app() -> flask.Flask:
    app = flask.Flask(__name__)
    app.get("/items")(lambda: {"count": 1})
    app.get("/items/<item>", endpoint="item")(lambda item: {"count": 1})
    return app


def asgi_apps(make: Any, rates: Sequence[str] = RATES, **options: Any) -> dict[str, Any]:
    bare, peer = make(), make()
    peer.state.limiter = slowapi.Limiter(get_remote_address, [*rates], headers_enabled=True)
    peer.add_middleware(SlowAPIASGIMiddleware)
    ours = asgi.RateLimitMiddleware(make(), **(options or SHORT_FORM))
    return {"bare": bare, "ours": ours, "peer": peer}


def wsgi_apps(make: Any, rates: Sequence[str] = RATES, **options: Any) -> dict[str, Any]:
    bare, peer = make(), make()
    peer.limiter = flask_limiter.Limiter(
        flask_limiter.util.get_remote_address,
        app=peer,
        default_limits=[*rates],
        headers_enabled=True,
        storage_uri="memory://",
    )
    ours = wsgi.RateLimitMiddleware(make().wsgi_app, **(options or SHORT_FORM))
    return {"bare": bare.wsgi_app, "ours": ours, "peer": peer.wsgi_app}


def row(name: str, apps: dict[str, Any], call: Any, visits: list[Visit]) -> Row:
    batches = {who: call(app, visits, limited=who != "bare") for who, app in apps.items()}
    cost, tails = added(batches), {who: p99(batches[who]) for who in ("ours", "peer")}
    shown = (micros(cost[who], tails[who]) for who in ("ours", "peer"))
    return Row(name, *shown, cost["peer"] / cost["ours"])


def run() -> Iterator[Row]:
    one = calling.ONE_CLIENT
    yield row("ASGI, FastAPI with 20 routes", asgi_apps(fastapi_app), calling.asgi, one)
    yield row("ASGI, Starlette with one route", asgi_apps(starlette_app), calling.asgi, one)
    yield row("WSGI, Flask", wsgi_apps(flask_app), calling.wsgi, one)
