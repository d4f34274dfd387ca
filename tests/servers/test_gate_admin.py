"""The admin listener shares its process with the supervisor, which forks."""

import signal
import socket

from tests.support.servers import fetch, wait_until


def connect(gate, sent):
    connection = socket.create_connection(("127.0.0.1", gate.admin), timeout=20)
    connection.sendall(sent)
    return connection


def read_all(connection):
    with connection, connection.makefile("rb") as file:
        return file.read()


def test_a_silent_connection_holds_nothing_up_and_no_new_worker_inherits_it(start_gate):
    gate = start_gate({}, workers=1)
    silent = connect(gate, b"")
    assert fetch(gate.admin, "/health").status == 200
    [worker] = gate.children()
    gate.signal_child(worker, signal.SIGKILL)
    wait_until(lambda: gate.children() not in ([], [worker]))
    assert gate.statuses("/", "/") == [200, 429]
    assert read_all(silent) == b""  # A copy in the worker would keep it open.


def test_each_connection_gets_one_answer_and_none_is_counted(start_gate):
    gate = start_gate({}, workers=1)
    answer = read_all(connect(gate, b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n" * 2))
    assert answer.count(b"HTTP/1.1 200 OK\r\n") == 1
    assert read_all(connect(gate, b"nonsense\r\n\r\n")).startswith(b"HTTP/1.1 400 ")
    assert gate.requests("p0", "allowed") == 0


def test_no_answer_to_head_has_a_body(start_gate):
    gate = start_gate({}, workers=1)
    for path, status in ((b"/health", b"200"), (b"/missing", b"404"), (b"/reload", b"405")):
        answer = read_all(connect(gate, b"HEAD %b HTTP/1.0\r\n\r\n" % path))
        head, _, body = answer.partition(b"\r\n\r\n")
        assert (head.split()[1], body) == (status, b"")
