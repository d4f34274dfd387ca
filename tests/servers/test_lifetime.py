"""With no store setting, counts last as long as their server."""

import os
import signal
import sys
from pathlib import Path

import pytest

from tests.support.gates import cli, write_policies
from tests.support.living import FASTAPI, FLASK, ON_FILE, TARGETS, Server
from tests.support.servers import Process, fetch, free_port, wait_until

GUNICORN = "gunicorn app:app -b 127.0.0.1:{port}"
UVICORN = "uvicorn app:app --port {port}"
UWSGI = "uwsgi --http-socket 127.0.0.1:{port} -w app:app --master -p 2 --die-on-term"
# uWSGI waits a minute for a worker that its reload finds still loading the app.
UWSGI += " --worker-reload-mercy 2"

ROUTE_ONLY = """
import os
from flask import Flask
from limitgate.flask import rate_limit

app = Flask(__name__)
app.add_url_rule("/route", "route", rate_limit("5/hour")(lambda: "ok"))

def about(environ, start_response, flask=app.wsgi_app):
    if environ["PATH_INFO"] != "/about":
        return flask(environ, start_response)
    start_response("200 OK", [])
    return [b'{"pid": %d, "release": %d}' % (os.getpid(), RELEASE)]

app.wsgi_app = about  # Flask sees no request before the test's own, and so binds no limit.
"""
DJANGO = """
import os
from django.http import HttpResponse, JsonResponse
from django.urls import path
from limitgate import Limiter

SECRET_KEY, DEBUG, ROOT_URLCONF = "test", True, "urls"
MIDDLEWARE = ["limitgate.django.RateLimitMiddleware"]
LIMITGATE = {"limit": 5, "window": "1h", "path": "/middleware"}
limiter = Limiter("5/hour")

def handler(request):
    # More code.
    return HttpResponse(status=200 if Limiter("5/hour").hit("k") else 429)

def urls():
    from limitgate.django import rate_limit
    return [
        path("about", lambda request: JsonResponse({"pid": os.getpid(), "release": RELEASE})),
        path("middleware", lambda request: HttpResponse()),
        path("route", rate_limit("5/hour")(lambda request: HttpResponse())),
        path("code", lambda request: HttpResponse(status=200 if limiter.hit("k") else 429)),
        path("handler", handler),
    ]
"""


@pytest.fixture(autouse=True)
def leaves_no_file(runtime_dir):
    yield
    wait_until(lambda: not os.listdir(runtime_dir), what="the server's files to go")


def passed(server, count):
    return [server.passed(target, count) for target in TARGETS]


def remove_lasting_tables(runtime_dir, count):
    """These have counts that outlast a server, and are all that it leaves."""
    wait_until(lambda: len(os.listdir(runtime_dir)) == count)
    for table in runtime_dir.iterdir():
        table.unlink()


def kill_the_worker(server):
    server.signal_child(worker := wait_until(server.about)["pid"], signal.SIGKILL)
    wait_until(lambda: server.about().get("pid", worker) != worker)


@pytest.mark.parametrize("options", ["-w 4 --max-requests 10", "-w 1 --max-requests 15"])
def test_recycled_workers_admit_the_limit(tmp_path, options):
    with Server(tmp_path, FLASK, f"{GUNICORN} {options}") as server:
        assert passed(server, 15) == [5] * 4
        assert "Autorestarting" in server.output()


def test_a_route_limit_holds_under_preload(tmp_path):
    options = "-w 4 --preload --max-requests 20 --max-requests-jitter 5"
    with Server(tmp_path, ROUTE_ONLY, f"{GUNICORN} {options}") as server:
        assert server.passed("/route", 300) == 5


def test_counts_outlast_the_only_worker(tmp_path):
    with Server(tmp_path, FLASK, GUNICORN) as server:
        assert passed(server, 3) == [3] * 4
        kill_the_worker(server)
        assert passed(server, 5) == [2] * 4


def test_counts_outlast_a_cleaner_and_then_the_only_worker(tmp_path, runtime_dir):
    with Server(tmp_path, FLASK, GUNICORN) as server:
        assert server.passed("/route", 3) == 3
        for path in runtime_dir.iterdir():
            path.unlink()
        wait_until(lambda: server.passed("/code", 1) == 0 and os.listdir(runtime_dir))
        kill_the_worker(server)
        assert server.passed("/route", 5) == 2


@pytest.mark.parametrize(
    "command",
    [f"{GUNICORN} -w 2", UWSGI, f"{UWSGI} --lazy-apps"],
    ids=["gunicorn", "uwsgi", "lazy"],
)
def test_counts_outlast_a_hup_onto_moved_code(tmp_path, command):
    with Server(tmp_path, FLASK, command) as server:
        assert passed(server, 3) == [3] * 4
        server.deploy()
        server.send_signal(signal.SIGHUP)
        server.wait_for_release()
        assert passed(server, 5) == [2] * 4


@pytest.mark.parametrize("options", ["", "--preload"])
@pytest.mark.parametrize(
    ("source", "targets"), [(FLASK, TARGETS), (ROUTE_ONLY, ["/route"])], ids=["all", "route"]
)
def test_counts_outlast_one_usr2_after_another(tmp_path, runtime_dir, source, targets, options):
    def named(file):
        return (tmp_path / file).exists() and int((tmp_path / file).read_text() or 0)

    with Server(tmp_path, source, f"{GUNICORN} --pid pid {options}") as server:
        assert {server.passed(target, 3) for target in targets} == {3}
        for _ in range(2):
            server.deploy()
            os.kill(old := named("pid"), signal.SIGUSR2)
            wait_until(lambda: server.about().get("release") == server.release, 60)
            new = named("pid.2")
            os.kill(old, signal.SIGTERM)
            server.wait(30)
            wait_until(lambda new=new: named("pid") == new)
        [worker] = Path(f"/proc/{new}/task/{new}/children").read_text().split()
        os.kill(int(worker), signal.SIGKILL)
        server.wait_for_release()
        assert {server.passed(target, 5) for target in targets} == {2}
        os.kill(new, signal.SIGTERM)
        wait_until(lambda: not os.listdir(runtime_dir))


@pytest.mark.parametrize(
    ("source", "command"),
    [
        (FASTAPI, f"{UVICORN} --reload"),
        (FLASK, "flask run --port {port} --reload"),
        (DJANGO, "python -m django runserver {port} --settings app"),
    ],
    ids=["uvicorn", "flask", "django"],
)
def test_counts_outlast_an_autoreload(tmp_path, source, command):
    (tmp_path / "urls.py").write_text("import app; urlpatterns = app.urls()")
    with Server(tmp_path, source, command) as server:
        assert passed(server, 3) == [3] * 4

        def has_reloaded():
            if server.about().get("release") == 1:  # A reloader misses edits while it starts.
                server.deploy()
                server.release = 1
            return server.about().get("release") == 2

        wait_until(has_reloaded, 60)
        assert passed(server, 5) == [2] * 4


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize(
    ("source", "command"),
    [(FLASK, GUNICORN), (FASTAPI, f"{UVICORN} --lifespan off")],
    ids=["gunicorn", "uvicorn"],
)
def test_a_full_restart_starts_afresh(tmp_path, source, command, number):
    for _ in range(2):
        with Server(tmp_path, source, command) as server:
            assert passed(server, 6) == [5] * 4
            os.killpg(server.pid, number)


def test_a_killed_server_leaves_no_file_even_if_nobody_has_waited_for_it(tmp_path, runtime_dir):
    with Server(tmp_path, FLASK, GUNICORN) as server:
        assert server.passed("/code", 1) == 1
        os.killpg(server.pid, signal.SIGKILL)
        wait_until(lambda: not os.listdir(runtime_dir), what="the keeper to clean up")
        assert "zombie" in Path(f"/proc/{server.pid}/status").read_text()


def test_two_servers_of_one_app_are_apart(tmp_path):
    named = FLASK.replace('"5/hour")', '"5/hour", name="api")', 1)
    with Server(tmp_path, named, GUNICORN) as one, Server(tmp_path, named, GUNICORN) as other:
        assert passed(one, 6) == passed(other, 6) == [5] * 4


@pytest.mark.parametrize("another_has_started", [False, True])
def test_a_new_worker_keeps_its_servers_store(tmp_path, runtime_dir, another_has_started):
    file = write_policies(tmp_path / "p.json", {"limit": 5})
    with Server(tmp_path, ON_FILE, GUNICORN) as server:
        assert server.passed("/", 3) == 3
        write_policies(file, {"limit": 5}, store="shm://edited")
        if another_has_started:
            with Server(tmp_path, ON_FILE, GUNICORN) as another:
                assert another.passed("/", 6) == 5
        kill_the_worker(server)
        assert server.passed("/", 5) == 2
        assert "store: a reload cannot change this" in server.output()
    remove_lasting_tables(runtime_dir, 1 + another_has_started)


def test_a_route_limit_counts_in_the_table_of_its_middlewares_file(tmp_path, runtime_dir):
    write_policies(tmp_path / "p.json", {"limit": 100}, capacity=1000)
    source = f"""{ROUTE_ONLY}
from limitgate import Limiter, metrics
from limitgate.wsgi import RateLimitMiddleware

app.wsgi_app = RateLimitMiddleware(app.wsgi_app, limiter=Limiter.from_file("p.json"))
app.add_url_rule("/metrics", "metrics", metrics)
"""
    for left in 3, 2:
        with Server(tmp_path, source, GUNICORN) as server:
            assert server.passed("/route", 3) == left
            assert b"\nlimitgate_table_capacity 1000\n" in fetch(server.port, "/metrics").body
    remove_lasting_tables(runtime_dir, 1)


def test_a_route_limit_says_why_it_has_no_store(tmp_path):
    env = {"LIMITGATE_RUNTIME_DIR": str(tmp_path / "app.py" / "below")}
    with Server(tmp_path, ROUTE_ONLY, GUNICORN, env=env) as server:
        assert [fetch(server.port, "/route").status for _ in range(3)] == [503] * 3
        assert server.output().count("Not a directory. Set LIMITGATE_RUNTIME_DIR") == 1


def test_a_middleware_with_no_store_stops_the_start(tmp_path):
    (tmp_path / "app.py").write_text(FASTAPI.replace('limiter = Limiter("5/hour")', ""))
    env = {"LIMITGATE_RUNTIME_DIR": str(tmp_path / "app.py" / "below")}
    command = UVICORN.format(port=free_port()).split()
    with Process(sys.executable, "-m", *command, cwd=tmp_path, env=env) as server:
        assert server.wait(60) != 0
        assert "Not a directory. Set LIMITGATE_RUNTIME_DIR" in server.output()


@pytest.mark.parametrize(
    "command",
    [f"{UVICORN} --workers 2", "granian --interface asgi --port {port} app:app"],
    ids=["uvicorn", "granian"],
)
def test_counts_outlast_a_hup_that_adds_a_route(tmp_path, command):
    with Server(tmp_path, FASTAPI, command) as server:
        wait_until(server.about)
        assert passed(server, 3) == [3] * 4
        server.source += 'app.get("/added")(lambda: "ok")'
        server.deploy()
        server.send_signal(signal.SIGHUP)
        server.wait_for_release()
        assert passed(server, 5) == [2] * 4


def test_the_commands_reach_a_server_whose_worker_was_replaced(tmp_path, runtime_dir):
    file = write_policies(tmp_path / "p.json", {"limit": 5, "key": "manual"})
    with Server(tmp_path, ON_FILE, GUNICORN) as server:
        assert server.passed("/", 3) == 3
        write_policies(file, {"limit": 6, "key": "manual"})
        kill_the_worker(server)
        assert '"used": 3' in cli("show", file, "k", "--json").stdout
        assert server.passed("/", 5) == 3
        assert cli("reset", file, "k").returncode == 0
        assert server.passed("/", 7) == 6
    remove_lasting_tables(runtime_dir, 1)
