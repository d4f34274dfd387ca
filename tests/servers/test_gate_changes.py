"""What an operator changes under a running gate. wrk sends POSTs meanwhile, and none may fail."""

import contextlib
import os
import re
import signal
import socket
import ssl
import sys

import pytest

from tests.support.gates import LIMITGATE, Gate, certificate, cli, posting, write_policies
from tests.support.servers import ROOT, Process, fetch, free_port, listening, wait_until

OPEN = {"limit": 10**9}


def draining_backend(port):
    return Process(sys.executable, ROOT / "tests/support/draining_backend.py", port, port=port)


@pytest.fixture
def upstream():
    with draining_backend(free_port()) as backend:
        yield f"http://127.0.0.1:{backend.port}"


def wait_for_traffic(gate, more=200):
    before = gate.requests("p0", "allowed")
    wait_until(lambda: gate.requests("p0", "allowed") > before + more)


def test_a_rolling_restart_of_two_backends(start_gate, tmp_path, store_settings):
    with contextlib.ExitStack() as stack:
        backends = [stack.enter_context(draining_backend(free_port())) for _ in range(2)]
        one, two = (f"http://127.0.0.1:{each.port}" for each in backends)
        gate = start_gate(
            OPEN, upstream=one, options=["--upstream", two], workers=1, **store_settings
        )

        def are_up():
            return [each["up"] for each in gate.status()["backends"]]

        with posting(tmp_path, gate.url) as wrk:
            for position, old in enumerate(list(backends)):
                wait_for_traffic(gate)
                old.terminate()
                old.wait(20)
                wait_until(lambda position=position: not are_up()[position])
                backends.append(stack.enter_context(draining_backend(old.port)))
                wait_until(lambda: are_up() == [True, True])
            wait_for_traffic(gate)
    answered = [int(each.output()) for each in backends]
    assert min(answered) > 0
    assert wrk.answered <= sum(answered) <= wrk.answered + 6  # None was sent twice.


def test_a_swapped_config_map(tmp_path, upstream, store_settings):
    def publish(version, limit):
        """As the kubelet does: the file is a link through a link, and the second is replaced."""
        (directory := tmp_path / f"..{version}").mkdir()
        write_policies(directory / "p.json", {"limit": limit}, **store_settings)
        (tmp_path / "..next").symlink_to(directory.name)
        (tmp_path / "..next").rename(tmp_path / "..data")

    publish(1, 10**9)
    (file := tmp_path / "p.json").symlink_to("..data/p.json")
    with Gate(file, "--upstream", upstream, "--watch", workers=2) as gate:
        with posting(tmp_path, gate.url) as wrk:
            publish(2, "many")
            wait_until(lambda: gate.metrics()["reload_failures_total"] == 1)
            publish(3, 10**9 + 1)
            wait_until(lambda: gate.metrics()["policy_version"] == 2)
        response = fetch(gate.port)
        assert response["X-RateLimit-Limit"] == str(10**9 + 1)
        assert int(response["X-RateLimit-Remaining"]) <= 10**9 - wrk.answered
        assert cli("reload", file).stdout == "Reloaded: version 3.\n"


def served_certificate(port):
    return ssl.PEM_cert_to_DER_cert(ssl.get_server_certificate(("127.0.0.1", port), timeout=20))


def test_a_new_certificate(start_gate, tmp_path, upstream):
    def made():
        text = certificate(tmp_path).read_text()
        return ssl.PEM_cert_to_DER_cert(text[text.index("-----BEGIN CERTIFICATE") :])

    old, pem = made(), tmp_path / "localhost.pem"
    gate = start_gate(OPEN, upstream=upstream, options=["--tls-cert", pem], workers=1)
    with posting(tmp_path, f"https://127.0.0.1:{gate.port}", "-H", "Connection: close"):
        wait_for_traffic(gate, 20)
        pem.write_text("half of a renewal")
        wait_until(lambda: "so the last certificate stays" in gate.output())
        assert served_certificate(gate.port) == old
        new = made()
        gate.send_signal(signal.SIGHUP)
        assert served_certificate(gate.port) == new != old
        wait_for_traffic(gate, 20)


@pytest.mark.parametrize("connections", ["keep-alive", "close"])
def test_a_new_gate_replaces_a_running_one(tmp_path, upstream, store_settings, connections):
    file = write_policies(tmp_path / "p.json", OPEN, {"path": "/few", "limit": 2}, **store_settings)
    with Gate(file, "--upstream", upstream, workers=2) as old, contextlib.ExitStack() as stack:
        assert old.statuses("/few") == [200]
        with posting(tmp_path, old.url, "-H", f"Connection: {connections}"):
            wait_for_traffic(old, 50)
            new = stack.enter_context(Gate(file, "--upstream", upstream, workers=1, replacing=old))
            assert old.wait(20) == 0
            wait_for_traffic(new, 50)
        assert new.statuses("/few", "/few") == [200, 429]
        assert new.status()["workers"] == 1


def test_sigusr2_keeps_a_relative_path_through_a_link_that_was_swapped(tmp_path, backend):
    for name in "1", "2":
        (tmp_path / name).mkdir()
        write_policies(tmp_path / name / "p.json", {})
    (current := tmp_path / "current").symlink_to("1")
    shell = {"cwd": current, "env": {"PWD": str(current)}}
    with Gate("p.json", "--upstream", backend.url, workers=1, **shell) as gate:
        assert gate.statuses("/") == [200]
        current.unlink()
        current.symlink_to("2")
        gate.send_signal(signal.SIGUSR2)
        assert (gate.wait(20), gate.statuses("/")) == (0, [429])
        os.killpg(gate.pid, signal.SIGTERM)
        wait_until(lambda: not listening(gate.admin))


def test_a_start_that_fails_or_has_another_file_replaces_nothing(start_gate, tmp_path, backend):
    path = tmp_path / "gate.sock"
    gate = start_gate(OPEN, options=["--listen", f"unix:{path}"], workers=1)
    same = ("--upstream", backend.url, "--listen", f"unix:{path}", "--admin", "off")
    other = cli("serve", write_policies(tmp_path / "other.json", {}), *same)
    assert "Address already in use" in other.stderr
    assert cli("serve", write_policies(gate.file, {"limit": "many"}), *same).returncode == 1
    with socket.create_server(("127.0.0.1", 0)) as taken:  # This start fails with the sockets.
        monitor = f"--monitor=127.0.0.1:{taken.getsockname()[1]}"
        assert cli("serve", write_policies(gate.file, OPEN), *same, monitor).returncode == 1
    wait_until(lambda: "so this one goes on" in gate.output())
    assert gate.output().count("so this one goes on") == 1, "a bad file is refused before that"
    assert (fetch(gate.admin, "/ready").status, path.exists()) == (200, True)

    with Process(*LIMITGATE, "serve", write_policies(gate.file, OPEN), *same, "--workers", 1):
        assert gate.wait(20) == 0
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(str(path))
            client.sendall(b"GET / HTTP/1.0\r\n\r\n")
            assert client.recv(9999).startswith(b"HTTP/1.1 200")
        assert not listening(gate.admin)
    assert not path.exists()


def test_a_first_sigterm_lets_a_replaced_gate_finish_its_requests(start_gate, backend):
    old = start_gate(OPEN, workers=1)
    with socket.create_connection(("127.0.0.1", old.port), 20) as upload:
        upload.sendall(b"POST /?sleep=1 HTTP/1.1\r\nHost: x\r\nContent-Length: 1\r\n\r\n")
        wait_until(lambda: old.requests("p0", "allowed"))
        with Gate(old.file, "--upstream", backend.url, workers=1, replacing=old):
            wait_until(lambda: "has taken over" in old.output())
            old.terminate()
            upload.sendall(b"!")
            assert upload.recv(9999).startswith(b"HTTP/1.1 200")
            assert old.wait(20) == 0


def test_a_gate_can_start_while_its_predecessor_drains(start_gate, backend):
    old = start_gate(OPEN, workers=1)
    with socket.create_connection(("127.0.0.1", old.port), 20) as upload:
        upload.sendall(b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 1\r\n\r\n")
        wait_until(lambda: old.requests("p0", "allowed"))
        old.terminate()
        wait_until(lambda: not listening(old.port))
        with Gate(old.file, "--upstream", backend.url, workers=1, replacing=old) as new:
            assert new.statuses("/") == [200]
            upload.sendall(b"!")
            assert upload.recv(9999).startswith(b"HTTP/1.1 200")


def test_sigusr2_starts_a_successor_which_tells_systemd(start_gate, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(path := str(tmp_path / "notify"))
        systemd.settimeout(20)
        gate = start_gate({}, workers=1, process={"env": {"NOTIFY_SOCKET": path}})
        assert systemd.recv(999) == b"MAINPID=%d\nREADY=1" % gate.pid
        assert gate.statuses("/") == [200]
        gate.send_signal(signal.SIGUSR2)
        successor = int(re.fullmatch(rb"MAINPID=(\d+)\nREADY=1", systemd.recv(999))[1])
    assert gate.wait(20) == 0
    assert (os.getpgid(successor), gate.statuses("/")) == (gate.pid, [429])
    os.kill(successor, signal.SIGTERM)
    wait_until(lambda: not listening(gate.admin))


def test_each_gate_names_the_one_that_it_replaces(start_gate, backend):
    old = start_gate(OPEN, workers=1)
    with contextlib.ExitStack() as stack:
        for _ in range(2):
            new = Gate(old.file, "--upstream", backend.url, workers=1, replacing=old)
            assert f"the gate with process id {old.pid}." in stack.enter_context(new).output()
            assert old.wait(20) == 0
            old = new
