"""The example apps, on four real workers with parallel clients."""

import json
import runpy
import shutil
import socket
import sys

import pytest

from limitgate import Limiter
from tests.support.adapters import A, B
from tests.support.redis import Redis
from tests.support.servers import ROOT, Process, fetch, free_port, in_parallel, tally, wait_until

FREE, PRO = {"X-API-Key": "free-key"}, {"X-API-Key": "pro-key"}


@pytest.fixture(scope="module", params=["shared memory", "redis"])
def saas(request, tmp_path_factory, backend):
    """It allows the origin of the test backend."""
    directory = shutil.copytree(ROOT / "examples/saas", tmp_path_factory.mktemp("saas") / "app")
    file, port = directory / "policies.json", free_port()
    changed = {"cors_origins": [backend.url], "store_timeout": 10}
    file.write_text(json.dumps(json.loads(file.read_text()) | changed))
    with Redis() as redis:
        env = {
            "LIMITGATE_RUNTIME_DIR": str(directory),
            "LIMITGATE_STORE": redis.url * (request.param == "redis"),
        }
        command = (sys.executable, "-m", "uvicorn", "app:app", "--workers", 4, "--port", port)
        with Process(*command, "--no-access-log", port=port, cwd=directory, env=env) as server:
            wait_until(lambda: server.output().count("startup complete") == 4, 60)
            server.file, server.env = file, env
            yield server
        assert "Traceback" not in server.output()


@pytest.fixture(autouse=True)
def fresh_customers(request, monkeypatch):
    if "saas" in request.fixturenames:
        server = request.getfixturevalue("saas")
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr("limitgate._core.process.process.is_isolated", False)
        limiter = Limiter.from_file(server.file)
        for key in (1, 2, "127.0.0.1"):
            limiter.reset(key, ["per-address", "plan", "tokens", "exports"])


def post(server, target, content, headers=(), **options):
    lines = {"Content-Type": "application/json", **dict(headers)}
    return fetch(server.port, target, "POST", lines, json.dumps(content), **options)


def test_the_limit_by_address_and_the_exempt_health_check(saas):
    assert tally(in_parallel(400, lambda: fetch(saas.port, "/absent"))) == {404: 300, 429: 100}
    assert tally(in_parallel(20, lambda: fetch(saas.port, "/health"))) == {200: 20}


@pytest.mark.parametrize(("headers", "limit"), [(FREE, 20), (PRO, 100)])
def test_each_plan(saas, headers, limit):
    responses = in_parallel(150, lambda: fetch(saas.port, "/api/items", headers=headers))
    assert tally(responses) == {200: limit, 429: 150 - limit}
    assert fetch(saas.port, "/api/items")["X-RateLimit-Remaining"] == str(300 - limit - 1)


def test_five_of_twenty_parallel_guesses_are_checked_and_good_logins_are_free(saas):
    def log_in(password, **options):
        return post(saas, "/login", {"username": "demo", "password": password}, **options)

    assert [log_in("correct horse").status for _ in range(7)] == [200] * 7
    assert tally(in_parallel(20, lambda: log_in("wrong"), 20)) == {401: 5, 429: 15}
    assert int(log_in("correct horse")["Retry-After"]) > 1700
    assert log_in("correct horse", source="127.0.0.2").status == 200


def test_two_of_twenty_parallel_completions_run(saas):
    def complete(words, most=400):
        return post(saas, "/api/complete", {"text": "word " * words, "max_tokens": most}, PRO)

    assert tally(in_parallel(20, lambda: complete(350), 20)) == {200: 2, 429: 18}
    assert [complete(1, most).status for most in (301, 300)] == [429, 200]


def test_two_exports_at_a_time_until_they_end_or_their_clients_leave(saas):
    def export(headers=PRO):
        return fetch(saas.port, "/api/export?rows=1", headers=headers).status

    def start_endless():
        stream = socket.create_connection(("127.0.0.1", saas.port))
        lines = b"Host: x\r\nX-API-Key: pro-key\r\n\r\n"
        stream.sendall(b"GET /api/export?rows=99999 HTTP/1.1\r\n" + lines)
        return stream, int(stream.recv(9999).split()[1])

    assert [export() for _ in range(3)] == [200] * 3
    streams, statuses = zip(*in_parallel(8, start_endless), strict=True)
    assert sorted(statuses) == [200] * 2 + [429] * 6
    assert export(FREE) == 200
    for stream in streams:
        stream.close()
    assert wait_until(lambda: export() == 200)


def test_a_page_on_an_allowed_origin_reads_the_429(saas, backend, tab):
    in_parallel(300, lambda: fetch(saas.port, "/absent"))
    script = """async (url) => {
        const answer = await fetch(url, {headers: {"X-API-Key": "free-key"}});
        return [answer.status, +answer.headers.get("Retry-After"), (await answer.json()).policy];
    }"""
    tab.goto(backend.url)
    status, wait, policy = tab.evaluate(script, f"http://127.0.0.1:{saas.port}/api/items")
    assert (status, 0 < wait <= 60, policy) == (429, True, "per-address")
    tab.goto(backend.url.replace("127.0.0.1", "localhost"))
    with pytest.raises(Exception, match="Failed to fetch"):
        tab.evaluate(script, f"http://127.0.0.1:{saas.port}/api/items")


@pytest.mark.parametrize("module", ["flask_app", "django_app"])
def test_the_short_examples(module):
    port = free_port()
    command = (
        sys.executable,
        "-m",
        "gunicorn",
        "-w",
        4,
        "-b",
        f"127.0.0.1:{port}",
        f"{module}:app",
    )
    with Process(*command, port=port, cwd=ROOT / "examples"):
        assert tally(in_parallel(60, lambda: fetch(port, "/search"))) == {200: 5, 429: 55}
        assert tally(in_parallel(150, lambda: fetch(port, "/absent"))) == {404: 95, 429: 55}


def test_a_stranger_cannot_lock_a_user_out_of_the_flask_example():
    client = runpy.run_path(str(ROOT / "examples/flask_app.py"))["app"].test_client()

    def guess(peer):
        form = {"user": "ann", "password": "wrong"}
        return client.post("/login", data=form, environ_base={"REMOTE_ADDR": peer}).status_code

    assert [guess(peer) for peer in (A, A, A, A, B)] == [401, 401, 401, 429, 401]
