"""A download keeps its slot for as long as it runs, also where the server sends files itself."""

import contextlib
import http.client
import sys

import pytest

from tests.support.servers import Process, fetch, free_port, wait_until

APP = """
from fastapi import Depends, FastAPI, Request
from fastapi.responses import FileResponse

from limitgate import Limiter, Policy
from limitgate.asgi import RateLimitMiddleware
from limitgate.fastapi import RateLimit

slot = {"limit": 1, "window": "5m", "algorithm": "concurrency"}
limiter = Limiter([Policy("all", path="/middleware", **slot), Policy("own", key="manual", **slot)])
app = FastAPI()
app.add_middleware(RateLimitMiddleware, limiter=limiter)


@app.get("/middleware")
@app.get("/route", dependencies=[Depends(RateLimit("1/hour", algorithm="concurrency"))])
def download():
    return FileResponse("big")


@app.get("/reserve")
def reserve(request: Request):
    with limiter.reserve("k", "own", request=request):
        return FileResponse("big")
"""


@pytest.mark.slow
def test_on_granian(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    with (tmp_path / "big").open("wb") as big:
        big.truncate(200_000_000)
    port = free_port()
    command = sys.executable, "-m", "granian", "--interface", "asgi", "--port", str(port), "app:app"

    def status_of(path, stack):
        client = stack.enter_context(
            contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30))
        )
        client.request("GET", path)
        return stack.enter_context(client.getresponse()).status

    with Process(*command, port=port, cwd=tmp_path):
        for path in ("/middleware", "/route", "/reserve"):
            with contextlib.ExitStack() as stalled:
                assert [status_of(path, stalled) for _ in range(4)] == [200, 429, 429, 429], path
            first_byte = [("Range", "bytes=0-0")]
            wait_until(lambda: fetch(port, path, headers=first_byte).status == 206)  # noqa: B023
