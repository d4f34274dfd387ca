"""Limits stay themselves on every store, however a server comes to its app and its file."""

import json
import os
import shlex
import shutil
import signal
import sys

import pytest

from tests.support.gates import write_policies
from tests.support.living import ON_FILE, Server
from tests.support.servers import Process, free_port, python, wait_until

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
def test_a_factory_that_the_server_calls_makes_separate_limits(tmp_path, url, command):
    source = FACTORY.replace('"5/hour"', '"5/hour", name=name') if url else FACTORY
    with Server(tmp_path, source, command) as server:
        assert [server.passed(target, 12) for target in ("/a", "/b")] == [5, 5]


@pytest.mark.parametrize("url", ["shm", "redis"], indirect=True)
def test_a_factorys_unnamed_equal_limits_stop_the_start_on_a_named_store(tmp_path, url):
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


def test_a_relative_policy_file_keeps_its_counts_when_a_link_is_swapped(tmp_path, url):
    first = release(tmp_path, 1)
    command = f"gunicorn site_app:app --chdir {tmp_path / 'current'} -b 127.0.0.1:{{port}}"
    with Server(tmp_path, "", command) as server:
        assert server.passed("/", 1) == 1
        assert [remaining(path, cwd=first) for path in ("p.json", first / "p.json")] == [3, 2]
        release(tmp_path, 2)
        server.signal_child(worker := server.about()["pid"], signal.SIGKILL)
        wait_until(lambda: server.about().get("pid", worker) != worker)
        assert server.passed("/", 1) == 1
        release(tmp_path, 3, limit=7)
        server.release = 3
        server.send_signal(signal.SIGHUP)
        server.wait_for_release()
        assert server.passed("/", 5) == 3


def under_systemd(directory, script, **variables):
    """The environment of a service, in which a shell script stands in for busctl."""
    (directory / "busctl").write_text(f"#!/bin/sh\n{script}\n")
    (directory / "busctl").chmod(0o755)
    inherited = {name: os.environ[name] for name in os.environ.keys() - {"PWD", "MANAGERPID"}}
    return inherited | {"PATH": str(directory), "INVOCATION_ID": "0" * 32, **variables}


@pytest.mark.parametrize(
    ("manager", "mark", "variables"), [("--system", "", {}), ("--user", "!", {"MANAGERPID": "900"})]
)
def test_counts_outlast_the_swap_of_a_units_working_directory(tmp_path, manager, mark, variables):
    answer = json.dumps({"type": "s", "data": f"{mark}{tmp_path / 'current'}"})
    script = f'[ "$1" = {manager} ] && echo {shlex.quote(answer)}'
    env = under_systemd(tmp_path, script, **variables)
    assert [remaining("p.json", cwd=release(tmp_path, n), env=env) for n in (1, 2)] == [4, 3]


def test_a_service_starts_even_if_systemd_does_not_answer(tmp_path):
    env = under_systemd(tmp_path, "exit 1")
    assert remaining("p.json", cwd=release(tmp_path, 1), env=env) == 4


def test_a_link_to_another_app_beside_this_one_is_not_taken_for_its_own(tmp_path):
    release(tmp_path, 1)
    (other := tmp_path / "shop").mkdir()
    write_policies(other / "p.json", {"limit": 100})
    command = f"gunicorn site_app:app --chdir {tmp_path / 'current'} -b 127.0.0.1:{{port}}"
    with Server(tmp_path, "", command) as server:
        assert server.passed("/", 1) == 1
        env = os.environ | {"PWD": str(tmp_path / "current")}
        assert remaining("p.json", cwd=other, env=env) == 99


def test_a_process_below_the_release_before_joins_its_server(tmp_path):
    def release_with_subdirectory(number):
        directory = release(tmp_path, number)
        return shutil.copytree(directory, directory / "backend")

    first, linked = release_with_subdirectory(1), tmp_path / "current" / "backend"
    command = f"gunicorn site_app:app --chdir {linked} -b 127.0.0.1:{{port}}"
    with Server(tmp_path, "", command) as server:
        assert server.passed("/", 1) == 1
        release_with_subdirectory(2)
        assert remaining("p.json", cwd=first, env=os.environ | {"PWD": str(linked)}) == 3
