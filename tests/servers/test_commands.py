"""Banning a route limit's key from a framework's own command, while its server runs."""

import sys

import pytest

from tests.support.servers import Process, fetch, free_port

DJANGO = """
from django.apps import AppConfig
from django.conf import settings
from django.core.management import execute_from_command_line
from django.http import HttpResponse
from django.urls import path

from limitgate.django import rate_limit

settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], INSTALLED_APPS=["__main__.App"])
limit = rate_limit("9/hour")

def forgive(request):
    limit.unban("127.0.0.1")
    return HttpResponse()

urlpatterns = [path("", limit(lambda request: HttpResponse())), path("forgive", forgive)]

class App(AppConfig):
    name, path = "__main__", "."

    def ready(self):
        limit.ban("127.0.0.2", "1h")

execute_from_command_line()
"""
FLASK = """
import flask

from limitgate.flask import rate_limit

app = flask.Flask(__name__)
limit = rate_limit("9/hour")
app.add_url_rule("/", "home", limit(lambda: ""))
app.add_url_rule("/forgive", "forgive", lambda: limit.unban("127.0.0.1") or "")
app.cli.command("ban")(lambda: limit.ban("127.0.0.1", "1h"))
with app.app_context():
    limit.ban("127.0.0.2", "1h")
"""
#: A project, and the arguments of its command and of its server.
PROJECTS = {
    "django": (
        DJANGO,
        "app.py shell -c __import__('__main__').limit.ban('127.0.0.1','1h')",
        "app.py runserver --noreload --nothreading {port}",
    ),
    "flask": (FLASK, "-m flask ban", "-m flask run --without-threads --port {port}"),
}


@pytest.mark.parametrize("store", ["", "shm://commands"])
@pytest.mark.parametrize("framework", PROJECTS)
def test_a_command_bans_in_a_named_store_and_otherwise_fails(tmp_path, framework, store):
    source, ban, serve = PROJECTS[framework]
    (tmp_path / "app.py").write_text(source)
    place, port = {"cwd": tmp_path, "env": {"LIMITGATE_STORE": store}}, free_port()
    with Process(sys.executable, *serve.format(port=port).split(), port=port, **place):
        assert [fetch(port).status, fetch(port, source="127.0.0.2").status] == [200, 429]
        with Process(sys.executable, *ban.split(), **place) as command:
            assert command.wait(60) == (0 if store else 1)
            assert ("a command cannot reach this limit's" in command.output()) == (not store)
        assert fetch(port).status == (429 if store else 200)
        assert [fetch(port, each).status for each in ("/forgive", "/")] == [200, 200]
