"""What each middleware adds to a real app, headers on, beside slowapi's and Flask-Limiter.

The p99 is that of the whole request.
"""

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
from benchmarks.calling import BROWSER, Visit
from benchmarks.harness import Row, added, micros, p99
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
    ours = asgi.RateLimitMiddleware(bare, limit=PLENTY, **options)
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
    ours = wsgi.RateLimitMiddleware(bare.wsgi_app, limit=PLENTY, **options)
    return {"bare": bare.wsgi_app, "ours": ours, "peer": peer.wsgi_app}


def varied() -> Iterator[tuple[str, list[Visit], dict[str, Any]]]:
    """The peers count by address throughout, which is their cheapest way."""
    numbers = range(30_000)
    yield "IPv6 clients that never repeat", [Visit(peer=f"2001:db8:{n:x}::1") for n in numbers], {}
    chains = [[*BROWSER, ("x-forwarded-for", f"198.18.{n // 256}.{n % 256}")] for n in numbers]
    visits = [Visit(peer="10.0.0.1", headers=headers) for headers in chains]
    yield "forwarded browsers that never repeat", visits, {"trusted_proxies": "10.0.0.0/8"}
    visits = [Visit(headers=[*BROWSER, ("x-api-key", f"key-{n % 1000}")]) for n in numbers]
    yield "browsers with 1,000 API keys", visits, {"key": "header:X-API-Key"}


def row(name: str, apps: dict[str, Any], call: Any, visits: list[Visit], *targets: float) -> Row:
    batches = {who: call(app, visits, limited=who != "bare") for who, app in apps.items()}
    cost, tails = added(batches), {who: p99(batches[who]) for who in ("ours", "peer")}
    shown = (micros(cost[who], tails[who]) for who in ("ours", "peer"))
    return Row(name, *shown, cost["peer"] / cost["ours"], *targets)


def run() -> Iterator[Row]:
    one = calling.ONE_CLIENT
    yield row("ASGI, FastAPI with 20 routes", asgi_apps(fastapi_app), calling.asgi, one, 10, 15)
    yield row("ASGI, Starlette with one route", asgi_apps(starlette_app), calling.asgi, one, 10, 15)
    yield row("WSGI, Flask", wsgi_apps(flask_app), calling.wsgi, one, 12, 25)
    for name, visits, options in varied():
        yield row(f"ASGI, FastAPI, {name}", asgi_apps(fastapi_app, **options), calling.asgi, visits)
        yield row(f"WSGI, Flask, {name}", wsgi_apps(flask_app, **options), calling.wsgi, visits)
