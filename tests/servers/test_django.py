"""A Django project that has route limits and no setting of ours, under real servers."""

import socket
import sys

import pytest

from tests.support.servers import Process, fetch, free_port, wait_until

PROJECT = """
import django
from django.conf import settings

settings.configure(ROOT_URLCONF="urls", ALLOWED_HOSTS=["*"], REST_FRAMEWORK={
    "DEFAULT_AUTHENTICATION_CLASSES": [], "UNAUTHENTICATED_USER": None,
})
django.setup()
from django.core.asgi import ASGIHandler
from django.core.wsgi import WSGIHandler
wsgi, asgi = WSGIHandler(), ASGIHandler()
"""
URLS = """
import io

from django.http import FileResponse, StreamingHttpResponse
from django.urls import path
from rest_framework import routers, views, viewsets

from limitgate import Limiter
from limitgate.django import rate_limit

budget = Limiter("1/hour")

class Items(viewsets.ViewSet):
    @rate_limit("5/hour")
    def list(self, request):
        return views.Response(1)

    @rate_limit("5/hour")
    def create(self, request):
        return views.Response(1)

@rate_limit("9/hour")
def stream(request):
    with budget.reserve("k", request=request):
        return StreamingHttpResponse(iter([b"a"]))

@rate_limit("1/minute", algorithm="concurrency")
def download(request):
    return FileResponse(io.BytesIO(bytes(int(request.GET["size"]))))

router = routers.SimpleRouter()
router.register("items", Items, "items")
urlpatterns = [path("stream", stream), path("download", download), *router.urls]
"""


@pytest.mark.parametrize(
    "command",
    [
        "gunicorn -w 4 -b 127.0.0.1:{port} project:wsgi",
        "uvicorn --port {port} --lifespan off project:asgi",
    ],
    ids=["gunicorn", "uvicorn"],
)
def test_streams_and_a_viewsets_actions(tmp_path, command):
    (tmp_path / "project.py").write_text(PROJECT)
    (tmp_path / "urls.py").write_text(URLS)
    words = command.format(port=(port := free_port())).split()
    with Process(sys.executable, "-m", *words, port=port, cwd=tmp_path):
        served, refused = fetch(port, "/stream"), fetch(port, "/stream")
        assert [fetch(port, "/download?size=9").status for _ in range(5)] == [200] * 5
        with socket.create_connection(("127.0.0.1", port)) as stalled:
            stalled.sendall(b"GET /download?size=30000000 HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert stalled.recv(12) == b"HTTP/1.1 200"
            stalled.recv(1000), stalled.recv(1000)  # The body has begun.
            assert fetch(port, "/download?size=9").status == 429
        wait_until(lambda: fetch(port, "/download?size=9").status == 200)
        sent = [fetch(port, "/items/", method=each).status for each in ["GET", "POST"] * 12]
    assert (served.body, refused.status, refused.json()["policy"]) == (b"a", 429, "1/hour")
    assert sent == [200] * 10 + [429] * 14
