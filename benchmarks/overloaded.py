"""The apps that the overload suite serves. Each works for as many seconds as its path says."""

import asyncio
import os
import time

from limitgate import asgi, wsgi

_POLICY = {"algorithm": "fair-share", "key": "header:X-API-Key"}
_pool = asyncio.Semaphore(int(os.environ.get("POOL", "2")))


def sleeping(environ, start_response):
    time.sleep(float(environ["PATH_INFO"][1:]))
    start_response("200 OK", [("Content-Length", "0")])
    return []


async def pooled(scope, receive, send):
    async with _pool:
        await asyncio.sleep(float(scope["path"][1:]))
    headers = [(b"content-length", b"0")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body"})


if os.environ.get("PROTECTED"):
    sleeping = wsgi.RateLimitMiddleware(sleeping, **_POLICY)
    pooled = asgi.RateLimitMiddleware(pooled, **_POLICY)
