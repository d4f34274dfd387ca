"""Real apps on real servers, with no store setting."""

import contextlib
import os
import sys

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.support.servers import Process, fetch, free_port, in_parallel, tally, wait_until

FASTAPI = """
import os
from fastapi import FastAPI, WebSocket
from limitgate.asgi import RateLimitMiddleware

app = FastAPI()
limit = int(os.getenv("LIMIT", 100))
app.add_middleware(RateLimitMiddleware, limit=limit, window="1h", exempt="/pid")
app.get("/")(lambda: "ok")
app.get("/pid")(lambda: os.getpid())

@app.websocket("/")
async def socket(websocket: WebSocket):
    await websocket.accept()
    await websocket.close()
"""
FLASK = """
import os
from flask import Flask
from limitgate.wsgi import RateLimitMiddleware

app = Flask(__name__)
app.wsgi_app = RateLimitMiddleware(app.wsgi_app, limit=100, window="1h", exempt="/pid")
app.add_url_rule("/", "index", lambda: "ok")
app.add_url_rule("/pid", "pid", lambda: str(os.getpid()))
"""
SERVERS = {
    "uvicorn": (FASTAPI, "uvicorn --workers 4 --port {port} --no-access-log"),
    "hypercorn": (FASTAPI, "hypercorn -w 4 -b 127.0.0.1:{port}"),
    "granian-asgi": (FASTAPI, "granian --interface asgi --workers 4 --port {port}"),
    "granian-wsgi": (
        FLASK,
        "granian --interface wsgi --workers 4 --blocking-threads 2 --port {port}",
    ),
    "gunicorn": (FLASK, "gunicorn -w 4 -b 127.0.0.1:{port}"),
    "gunicorn-preload": (FLASK, "gunicorn -w 4 --preload -b 127.0.0.1:{port}"),
    "gunicorn-threads": (FLASK, "gunicorn -w 4 --threads 4 -b 127.0.0.1:{port}"),
}
USUAL = ("uvicorn", "gunicorn")


def serve(directory, source, command, port=None, **options):
    (directory / "app.py").write_text(source)
    port = port or free_port()
    words = command.format(port=port).split()
    return Process(sys.executable, "-m", *words, "app:app", port=port, cwd=directory, **options)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name in USUAL else pytest.mark.slow) for name in SERVERS],
)
def test_four_workers_admit_exactly_the_limit(tmp_path, name):
    with serve(tmp_path, *SERVERS[name]) as server:
        workers = set()

        def several_answer():
            workers.update(
                each.body for each in in_parallel(50, lambda: fetch(server.port, "/pid"))
            )
            return len(workers) >= 3

        wait_until(several_answer)
        responses = in_parallel(600, lambda: fetch(server.port))
    assert tally(responses) == {200: 100, 429: 500}
    remaining = [int(each["X-RateLimit-Remaining"]) for each in responses if each.status == 200]
    assert sorted(remaining) == list(range(100))


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_two_apps_that_differ_only_in_their_environment_are_apart(tmp_path, workers):
    """One launcher starts both, so they have the same command, directory and process group."""
    ports = [free_port(), free_port()]
    (tmp_path / "app.py").write_text(FASTAPI)
    start = f"UVICORN_PORT=$port {sys.executable} -m uvicorn --workers {workers} app:app"
    script = f"for port in {ports[0]} {ports[1]}; do {start} & done; wait"
    with Process("bash", "-c", script, port=ports[0], cwd=tmp_path, env={"LIMIT": "3"}):
        for port in ports:
            wait_until(lambda port=port: answers(port))
            assert [fetch(port).status for _ in range(4)] == [200, 200, 200, 429]


def answers(port):
    with contextlib.suppress(ConnectionError):
        return fetch(port, "/pid").status == 200


@pytest.mark.slow
@pytest.mark.parametrize("name", USUAL)
def test_a_server_that_stops_leaves_no_file(tmp_path, runtime_dir, name):
    with serve(tmp_path, *SERVERS[name]) as server:
        assert fetch(server.port).status == 200
        assert os.listdir(runtime_dir)
        if name == "uvicorn":
            wait_until(lambda: server.output().count("startup complete") == 4)
    wait_until(lambda: not os.listdir(runtime_dir))


def test_a_websocket_is_refused_with_429_before_it_is_accepted(tmp_path):
    with serve(tmp_path, FASTAPI, "uvicorn --port {port}", env={"LIMIT": "2"}) as server:
        assert fetch(server.port).status == 200
        with connect(f"ws://127.0.0.1:{server.port}/", proxy=None) as accepted:
            assert accepted.response.headers["X-RateLimit-Remaining"] == "0"
        with pytest.raises(InvalidStatus) as refused:
            connect(f"ws://127.0.0.1:{server.port}/", proxy=None).__enter__()
    assert refused.value.response.status_code == 429
    assert int(refused.value.response.headers["Retry-After"]) > 3500
