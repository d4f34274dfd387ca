"""Limits stay themselves on every store, however a server comes to its app and its file."""

import os
import signal
import sys

import pytest

from tests.support.gates import write_policies
from tests.support.living import ON_FILE, Server
from tests.support.servers import Process, free_port, python, wait_until

GUNICORN = "gunicorn app:app -b 127.0.0.1:{port}"
FACTORY = """
import inspect
from fastapi import FastAPI, Response
from flask import Flask
from limitgate import Limiter

def limiter(name):
    return Limiter("5/hour")

def create(kind=Flask):
    app = Flask(__name__) if kind is Flask else FastAPI()
    limiters = [limiter("a"), limiter("b")]
    for path, each in zip(["/a", "/b"], limiters):
        def view(each=each):
            status = 200 if each.hit("k") else 429
            return ("", status) if kind is Flask else Response(status_code=status)
        view.__signature__, view.__name__ = inspect.Signature(), path
        app.get(path)(view)
    return app

def create_asgi():
    return create(FastAPI)
"""


@pytest.mark.parametrize(
    "command",
    [
        "gunicorn app:create() -w 2 -b 127.0.0.1:{port}",
        "uvicorn app:create_asgi --factory --workers 2 --port {port}",
        "flask --app app:create run --port {port}",
    ],
    ids=["gunicorn", "uvicorn", "flask"],
)
def test_a_factory_that_the_server_calls_keeps_named_limits_apart(tmp_path, url, command):
    source = FACTORY.replace('"5/hour"', '"5/hour", name=name')
    with Server(tmp_path, source, command) as server:
        assert [server.passed(target, 12) for target in ("/a", "/b")] == [5, 5]


def test_a_factorys_unnamed_equal_limits_stop_the_start(tmp_path, url):
    (tmp_path / "app.py").write_text(FACTORY)
    command = f"-m gunicorn app:create() -b 127.0.0.1:{free_port()}"
    with Process(sys.executable, *command.split(), cwd=tmp_path) as server:
        assert server.wait(60) != 0
        assert "its own name=" in server.output()


def release(site, number, limit=5):
    """Make a release's directory, and swap the link `current` to it."""
    (directory := site / f"release-{number}").mkdir()
    write_policies(directory / "p.json", {"limit": limit})
    (directory / "site_app.py").write_text(f"RELEASE = {number}\n{ON_FILE}")
    (site / "next").symlink_to(directory)
    (site / "next").replace(site / "current")
    return directory


def remaining(path, **options):
    hit = f"limitgate.Limiter.from_file({str(path)!r}).hit('k')"
    return int(python(f"import limitgate; print({hit}.remaining)", **options))


def shell_in(directory):
    """The options for a process that a shell starts after `cd directory`."""
    return {"cwd": directory, "env": os.environ | {"PWD": str(directory)}}


@pytest.mark.parametrize("is_relative", [False, True])
def test_a_policy_file_keeps_its_counts_when_a_link_is_swapped(tmp_path, is_relative):
    release(tmp_path, 1)
    current = tmp_path / "current"
    source = ON_FILE if is_relative else ON_FILE.replace("p.json", str(current / "p.json"))
    with Server(current, source, GUNICORN, env={"PWD": str(current)}) as server:
        assert server.passed("/", 1) == 1
        assert remaining("p.json", **shell_in(current)) == 3
        (release(tmp_path, 2, limit=7) / "app.py").write_text(f"RELEASE = 2\n{source}")
        server.signal_child(worker := server.about()["pid"], signal.SIGKILL)
        wait_until(lambda: server.about().get("pid", worker) != worker)
        assert server.passed("/", 9) == 5


def test_counts_outlast_a_restart_in_the_next_release(tmp_path):
    def in_release(number):
        release(tmp_path, number)
        return remaining("p.json", **shell_in(tmp_path / "current"))

    assert [in_release(number) for number in (1, 2)] == [4, 3]


def test_a_server_fixes_a_relative_path_once(tmp_path):
    first = release(tmp_path, 1)
    command = f"gunicorn site_app:app --chdir {tmp_path / 'current'} -b 127.0.0.1:{{port}}"
    with Server(tmp_path, "", command) as server:
        assert server.passed("/", 3) == 3
        release(tmp_path, 2, limit=7)
        server.release = 2
        server.send_signal(signal.SIGHUP)
        server.wait_for_release()
        assert server.passed("/", 9) == 2
        assert f"p.json is still {first / 'p.json'}" in server.output()


def test_a_shell_that_is_elsewhere_does_not_decide_the_path(tmp_path):
    release(tmp_path, 1)
    (other := tmp_path / "shop").mkdir()
    write_policies(other / "p.json", {"limit": 100})
    assert remaining("p.json", **shell_in(tmp_path / "current") | {"cwd": other}) == 99
