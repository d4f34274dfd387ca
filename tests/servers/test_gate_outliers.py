"""A backend that answers with errors, among healthy ones."""

import collections
import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.gates import Gate, write_policies
from tests.support.servers import fetch, wait_until


class Backend(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths[self.path] += 1
        self.send_response(503 if self.server.is_sick or self.path == "/error" else 200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def fleet(tmp_path):
    with contextlib.ExitStack() as stack:
        backends = [ThreadingHTTPServer(("127.0.0.1", 0), Backend) for _ in range(3)]
        for each in backends:
            each.is_sick, each.paths = False, collections.Counter()
            threading.Thread(target=each.serve_forever, args=[0.02], daemon=True).start()
            stack.enter_context(each)
            stack.callback(each.shutdown)
        urls = ",".join(f"http://127.0.0.1:{each.server_port}" for each in backends)
        file = write_policies(tmp_path / "p.json", {"limit": 10**6})
        yield stack.enter_context(Gate(file, "--upstream", urls, workers=1)), backends


def up(gate):
    return [each["up"] for each in gate.status()["backends"]]


@pytest.mark.parametrize("method", ["GET", pytest.param("POST", marks=pytest.mark.slow)])
def test_a_backend_that_fails_fast_is_left_out_and_tried_again(fleet, method):
    gate, (_, sick, _) = fleet
    sick.is_sick = True
    wait_until(lambda: fetch(gate.port, "/api", method) and up(gate) == [True, False, True])
    assert gate.statuses(*["/api"] * 9, method=method) == [200] * 9
    sick.is_sick = False
    wait_until(lambda: fetch(gate.port, "/back") and sick.paths["/back"])


def test_a_client_that_aims_its_errors_at_one_backend_puts_none_out(fleet):
    gate, backends = fleet
    assert gate.statuses(*["/error", "/", "/"] * 5) == [503, 200, 200] * 5
    wait_until(lambda: sum(each.paths["/error"] for each in backends) == 5 + 2)  # The gate's check.
    gate.statuses(*["/later"] * 6)
    assert [each.paths["/later"] for each in backends] == [2, 2, 2]
