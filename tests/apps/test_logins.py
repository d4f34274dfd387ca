"""Five guesses at a password, whatever status a wrong one gets and however the name is spelt."""

import itertools
import json

import fastapi
import flask
import pytest
from starlette.testclient import TestClient

from limitgate import PolicyError
from limitgate.fastapi import RateLimit
from limitgate.flask import rate_limit
from tests.support.servers import python

SPELLINGS = ["alice", "alice ", " Alice", "ALICE\t", "\uff41lice", "al\u200bice", "\u00e1lice"]
#: Good logins, 30 guesses, the right password too late, and another user.
ATTEMPTS = [
    *[("alice", "right")] * 7,
    *((name, "wrong") for name in itertools.islice(itertools.cycle(SPELLINGS), 30)),
    ("alice", "right"),
    ("bob", "wrong"),
]
REFUSED = [False] * 12 + [True] * 26 + [False]


def flask_client():
    app, logins = flask.Flask(__name__), rate_limit("5/15 minutes", login="username")

    @app.route("/", methods=["GET", "POST"])
    @logins
    def log_in():
        if (flask.request.form or flask.request.get_json(silent=True) or {}).get(
            "password"
        ) == "right":
            logins.refund(flask.request)
        return "a page"

    return app.test_client()


def fastapi_client():
    app, logins = fastapi.FastAPI(), RateLimit("5/15 minutes", login="username")

    @app.api_route("/", methods=["GET", "POST"], dependencies=[logins])
    async def log_in(request: fastapi.Request):
        is_json = request.headers.get("Content-Type") == "application/json"
        if (await (request.json() if is_json else request.form())).get("password") == "right":
            logins.refund(request)

    return TestClient(app)


@pytest.mark.parametrize("make", [flask_client, fastapi_client])
@pytest.mark.parametrize("body", ["data", "json"])
def test_a_view_that_says_which_logins_are_good(make, body):
    client = make()
    assert {client.get("/").status_code for _ in range(6)} == {200}
    sent = [client.post("/", **{body: {"username": n, "password": p}}) for n, p in ATTEMPTS]
    assert [each.status_code == 429 for each in sent] == REFUSED


@pytest.mark.parametrize("make", [flask_client, fastapi_client])
def test_attempts_without_a_usable_name_share_their_addresses_counter(make):
    client, names = make(), [None, [], {"a": 1}, "", "a" * 2000, "b" * 2000]
    sent = [client.post("/", json={"username": name}).status_code for name in names]
    assert sent == [200] * 5 + [429]


def test_the_name_may_be_nested():
    app = flask.Flask(__name__)
    app.post("/")(rate_limit("1/hour", login="user.email")(lambda: "a"))
    sent = [app.test_client().post("/", json={"user": {"email": name}}) for name in "abA"]
    assert [each.status_code for each in sent] == [200, 200, 429]


def test_the_name_may_come_from_a_function():
    app = flask.Flask(__name__)
    app.get("/")(
        rate_limit("1/hour", login=lambda request: request.authorization.username)(lambda: "a")
    )
    sent = [app.test_client().get("/", auth=(name, "x")).status_code for name in ("a", "A ", "b")]
    assert sent == [200, 429, 200]


@pytest.mark.parametrize("options", [{"login": True}, {"login": ""}, {"login": "a", "key": "ip"}])
def test_a_login_limit_that_makes_no_sense_is_refused(options):
    with pytest.raises(PolicyError, match="login"):
        rate_limit("1/hour", **options)


SITE = """
import json, django
from django.conf import settings
apps = ["admin", "auth", "contenttypes", "messages", "sessions"]
settings.configure(
    SECRET_KEY="k" * 32, ROOT_URLCONF="__main__", ALLOWED_HOSTS=["*"], LOGGING_CONFIG=None,
    INSTALLED_APPS=[*(f"django.contrib.{each}" for each in apps), "rest_framework.authtoken"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"], STATIC_URL="/static/",
    TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}],
    MIDDLEWARE=["django.contrib.sessions.middleware.SessionMiddleware",
                "django.contrib.auth.middleware.AuthenticationMiddleware"],
)
django.setup()
from django.contrib import admin
from django.contrib.auth.models import User
from django.contrib.auth.views import LoginView
from django.core.management import call_command
from django.test import Client
from django.urls import path
from rest_framework.authtoken.views import obtain_auth_token
from rest_framework_simplejwt.views import token_obtain_pair
from limitgate.django import rate_limit

call_command("migrate", verbosity=0)
User.objects.create_superuser("alice", password="right")
logins = rate_limit("5/15 minutes", login="username")
admin.site.login = logins(admin.site.login)
urlpatterns = [
    path("login/", logins(LoginView.as_view(template_name="admin/login.html"))),
    path("token/", logins(obtain_auth_token)),
    path("json/", logins(obtain_auth_token)),
    path("jwt/", logins(token_obtain_pair)),
    path("admin/", admin.site.urls),
]
found = {}
for url in ("/login/", "/admin/login/", "/token/", "/json/", "/jwt/"):
    options = {"content_type": "application/json"} if url == "/json/" else {}
    sent = [Client().post(url, {"username": n, "password": p}, **options) for n, p in ATTEMPTS]
    found[url] = [each.status_code for each in sent]
print(json.dumps(found))
"""


def test_the_login_views_of_django_and_rest_framework():
    found = json.loads(python(f"ATTEMPTS = {ATTEMPTS!a}\n{SITE}").splitlines()[-1])
    page, token, jwt = (
        [good] * 7 + [bad] * 5 + [429] * 26 + [bad]
        for good, bad in [(302, 200), (200, 400), (200, 401)]
    )
    assert list(found.values()) == [page, page, token, token, jwt]


@pytest.mark.parametrize(
    "option", [{"methods": ["POST"]}, {"when": {"arg:a": ["1"]}}, {"unless": {"arg:a": ["1"]}}]
)
def test_a_condition_beside_login_is_refused_before_any_request(option):
    with pytest.raises(PolicyError, match=f"{next(iter(option))} cannot be given beside login="):
        RateLimit("5/minute", login="username", **option)
