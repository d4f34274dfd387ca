"""A stream's head passes at once, so a refusal must come before the handler returns."""

import asyncio
import types

import fastapi
import flask
import pytest
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.http import StreamingHttpResponse
from django.test import override_settings
from django.urls import path

import limitgate.django
import limitgate.fastapi
import limitgate.flask
from limitgate import Limiter, RateLimited, asgi, wsgi
from tests.support.adapters import A, asgi_response, call_wsgi, http_scope, wsgi_environ
from tests.support.framework_adapters import MIDDLEWARE


def flask_app(body, limiter, way):
    def view():
        return flask.stream_with_context(body()) if way == "with context" else body()

    app = flask.Flask(__name__)
    if way == "middleware":
        app.wsgi_app = wsgi.RateLimitMiddleware(app.wsgi_app, limiter=limiter)
    app.get("/")(view if way == "middleware" else limitgate.flask.rate_limit(limiter=limiter)(view))
    return app


def fastapi_app(body, limiter, way):
    limits = [limitgate.fastapi.RateLimit(limiter=limiter)] if way in ("route", "both") else []
    app = fastapi.FastAPI(dependencies=limits)
    app.get("/")(lambda: fastapi.responses.StreamingResponse(body()))
    if way in ("middleware", "both"):
        app.add_middleware(asgi.RateLimitMiddleware, limiter=limiter)
    return asgi.RateLimitMiddleware(app, limiter=limiter) if way == "around" else app


def django_app(body, limiter, way, server):
    async def chunks():
        content = body()
        if hasattr(content, "__aiter__"):
            async for chunk in content:
                yield chunk
        else:
            for chunk in content:
                yield chunk

    def view(request):
        return StreamingHttpResponse(chunks() if server is ASGIHandler else body())

    async def async_view(request):
        return view(request)

    limit, urls = limitgate.django.rate_limit(limiter=limiter), types.ModuleType("urls")
    views = {"middleware": view, "route": limit(view), "async route": limit(async_view)}
    urls.urlpatterns = [path("", views[way])]
    extra = {"MIDDLEWARE": MIDDLEWARE, "LIMITGATE": limiter} if way == "middleware" else {}
    settings = override_settings(ROOT_URLCONF=urls, **extra)
    return (
        settings(lambda *request: server()(*request))
        if server is WSGIHandler
        else (settings(_serve_django))
    )


async def _serve_django(*request):
    await ASGIHandler()(*request)


DJANGO_WAYS = ("middleware", "route", "async route")
WSGI = {
    **{f"flask {way}": (flask_app, way) for way in ("middleware", "route", "with context")},
    **{f"django wsgi {way}": (django_app, way, WSGIHandler) for way in DJANGO_WAYS},
}
ASGI = {
    **{f"fastapi {w}": (fastapi_app, w) for w in ("middleware", "around", "route", "both")},
    **{f"django asgi {way}": (django_app, way, ASGIHandler) for way in DJANGO_WAYS},
}


def app_of(name, body, limiter):
    build, *how = (WSGI | ASGI)[name]
    return build(body, limiter, *how)


def get(name, body, limiter):
    app = app_of(name, body, limiter)
    return call_wsgi(app, wsgi_environ()) if name in WSGI else asgi_response(app, http_scope())


@pytest.mark.parametrize("name", WSGI | ASGI)
@pytest.mark.parametrize("first", [[], [b"a"]])
def test_a_refusal_in_a_stream_reaches_the_server_and_frees_the_slot(name, first):
    def body():
        yield from first
        Limiter("1/hour").reserve("k", cost=2).__enter__()

    limiter = Limiter("1/minute", algorithm="concurrency")
    with pytest.raises((RateLimited, RuntimeError, ExceptionGroup)):
        get(name, body, limiter)
    assert limiter.peek(A)


@pytest.mark.parametrize("name", ASGI)
def test_a_silent_stream_gets_its_head(name):
    has_head, sent = asyncio.Event(), []

    async def body():
        await has_head.wait()
        yield b"event"

    async def send(message):
        sent.append(message)
        has_head.set()

    async def serve():
        (inbox := asyncio.Queue()).put_nowait({"type": "http.request"})
        app = app_of(name, body, Limiter("9/minute"))
        await asyncio.wait_for(app(http_scope(), inbox.get, send), 20)

    asyncio.run(serve())
    assert (b"x-ratelimit-limit", b"9") in [(n.lower(), v) for n, v in sent[0]["headers"]]
    assert [each.get("body") for each in sent[:2]] == [None, b"event"]
