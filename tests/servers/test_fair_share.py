"""Fair share on real workers. The backends wait for the test, so nothing depends on speed."""

import http.client
import json
import os
import signal
import socket
import sys
import time

import pytest

from tests.support.gates import Gate, cli
from tests.support.servers import Process, fetch, free_port, wait_until

SHARE = {"name": "backend", "algorithm": "fair-share", "key": "header:X-Key"}
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
APP = """
import pathlib, time
from limitgate.wsgi import RateLimitMiddleware

def serve(environ, start_response):
    while environ["PATH_INFO"] == "/hold" and not pathlib.Path("go").exists():
        pathlib.Path("holding").touch()
        time.sleep(0.01)
    start_response("200 OK", [])
    return []

app = RateLimitMiddleware(serve, algorithm="fair-share", max_wait=1)
"""


def write(file, **fields):
    file.write_text(json.dumps({"policies": [SHARE | fields]}))
    return file


def send(port, key="k", target="/"):
    connection = http.client.HTTPConnection("127.0.0.1", port, 20)
    connection.request("GET", target, headers={"X-Key": key})
    return connection


def status_of(connection):
    try:
        return connection.getresponse().status
    finally:
        connection.close()


def load(gate):
    found = gate.status()["fair_share"]["backend"]
    return found["in_flight"], found["queued"]


@pytest.fixture
def backend():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(20)
        yield listener


@pytest.fixture
def gate(backend, tmp_path):
    file = write(tmp_path / "policies.json", limit=2, max_wait="1m")
    with Gate(file, "--upstream", f"http://127.0.0.1:{backend.getsockname()[1]}") as gate:
        yield gate


def answer(backend):
    with backend.accept()[0] as connection:
        connection.recv(65_536)
        connection.sendall(OK)


def test_workers_share_the_slots_and_the_queue_through_a_reload(gate, backend):
    clients = [send(gate.port, f"key-{n % 3}") for n in range(12)]
    wait_until(lambda: load(gate) == (2, 10))
    metrics = gate.metrics()
    assert metrics['fair_share_limit{policy="backend"}'] == 2
    assert metrics['fair_share_overloaded{policy="backend"}'] == 1
    explained = cli("explain", gate.file, "GET", "/", "-H", "X-Key: a").stdout
    assert "overloaded: 2 of 2 in flight, 10 queued" in explained
    assert "or else 503" in explained

    write(gate.file, limit=2, max_wait="10ms")
    assert cli("reload", gate.file).returncode == 0
    assert fetch(gate.port).status == 503
    for left in range(11, -1, -1):
        answer(backend)
        wait_until(lambda left=left: load(gate) == (min(left, 2), max(left - 2, 0)))
    assert [status_of(each) for each in clients] == [200] * 12
    assert (gate.requests("backend", "allowed"), gate.requests("backend", "limited")) == (12, 1)
    found = json.loads(cli("explain", gate.file, "GET", "/", "--json").stdout)
    assert (found["status"], found["policies"][0]["backend"]["in_flight"]) == (200, 0)


def test_the_slots_of_a_killed_worker_come_free(gate, backend):
    clients = [send(gate.port) for _ in range(3)]
    wait_until(lambda: load(gate) == (2, 1))
    for pid in gate.children():
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: load(gate) == (0, 0))
    for client in clients:
        client.close()
    clients = [send(gate.port) for _ in range(3)]
    wait_until(lambda: load(gate) == (2, 1))
    for client in clients:
        client.close()
    backend.close()


def test_forward_auth_refuses_it_and_replay_says_what_it_cannot_know(tmp_path):
    file = write(tmp_path / "policies.json")
    assert "never sees a response" in cli("serve", file, "--forward-auth", "--listen=:0").stderr
    line = '203.0.113.7 - - [17/May/2015:10:05:03 +0000] "GET / HTTP/1.1" 200 2\n'
    report = cli("replay", file, "-", input=line * 200).stdout
    assert "200 allowed, 0 limited" in report
    assert "backend: a log does not show what fair share would shed" in report


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells the age of a socket's data")
@pytest.mark.parametrize("kind", ["sync", "gthread"])
def test_gunicorn_sheds_a_request_that_waited_in_its_backlog(tmp_path, kind):
    (tmp_path / "app.py").write_text(APP)
    command = ("gunicorn", "app:app", f"--bind=127.0.0.1:{(port := free_port())}", "-k", kind)
    with Process(sys.executable, "-m", *command, port=port, cwd=tmp_path) as server:
        wait_until(lambda: fetch(port).status == 200)
        first = send(port, target="/hold")
        wait_until((tmp_path / "holding").exists)
        second = send(port)
        time.sleep(1)
        (tmp_path / "go").touch()
        assert (status_of(first), status_of(second)) == (200, 503)
        wait_until(lambda: fetch(port).status == 200)
        assert "does not show how long" not in server.output()
