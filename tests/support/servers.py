"""Real processes on loopback, started and ended by the tests."""

import collections
import contextlib
import http.client
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.adapters import Response

ROOT = Path(__file__).parents[2]


def need(program):
    """The path of a program from Debian's packages. Without it, the test is skipped by name."""
    path = shutil.which(program, path=os.environ["PATH"] + ":/usr/sbin")
    return path or pytest.skip(f"{program} is not installed")


# In another order in each process, so that test runs side by side do not race for a port.
_ports = iter(random.SystemRandom().sample(range(11_000, 22_000), 11_000))


def free_port():
    """A port below the kernel's ephemeral range, so that no client socket takes it meanwhile."""
    for port in _ports:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise RuntimeError("no port is free")


def wait_until(condition, timeout_s=20, what="the condition"):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return result


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Process(subprocess.Popen):
    """A process in a group of its own, which ends with the `with` block."""

    def __init__(self, *command, port=None, env=(), **options):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115 - it goes with this object
        options = {"stdout": self._log, "stderr": self._log, "start_new_session": True} | options
        super().__init__(list(map(str, command)), env=os.environ | dict(env), **options)
        self.port = port
        if port is not None:
            try:
                wait_until(lambda: listening(port) or self.poll() is not None, what=command)
                assert self.poll() is None, self.output()
            except BaseException:
                self.__exit__()
                raise

    def output(self):
        return Path(self._log.name).read_text(errors="replace")

    def children(self):
        return list(
            map(int, Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split())
        )

    def signal_child(self, pid, number):
        assert pid in self.children()
        os.kill(pid, number)

    def __exit__(self, *error):
        if self.poll() is None:
            self.send_signal(signal.SIGCONT)
            self.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.wait(10)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.wait()
        if error and error[0]:
            print(self.output()[-5000:])


def python(code, *arguments, timeout=120, **options):
    """Run code in a new interpreter, which is outside the test run. Gives what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def fetch(port, target="/", method="GET", headers=(), body=None, source="127.0.0.1"):
    """One request on a fresh connection."""
    connection = http.client.HTTPConnection("127.0.0.1", port, 20, (source, 0))
    with contextlib.closing(connection):
        connection.request(method, target, body, dict(headers))
        response = connection.getresponse()
        return Response(response.status, response.getheaders(), response.read())


def in_parallel(count, call, threads=16):
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(lambda _: call(), range(count)))


def tally(responses):
    return dict(collections.Counter(response.status for response in responses))
