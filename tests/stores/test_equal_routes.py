"""Equal limits that nobody named, and that a framework sets up only at a request."""

import pytest

# Three workers in turn. Each meets /a and /b in its own order, and prints what is left of them.
WORKERS = """
import os, sys
for order in "b", "aab", "ba":
    if not os.fork():
        print(*[get(each).headers["X-RateLimit-Remaining"] for each in order], flush=True)
        sys.exit()
    os.wait()
"""
APART = ["4", "4", "3", "3", "2", "2"]

FLASK = """
import flask
from limitgate.flask import rate_limit
from limitgate.wsgi import RateLimitMiddleware
a, b = flask.Flask("a"), flask.Flask("b")
"""
FASTAPI = """
import fastapi, functools, warnings
warnings.simplefilter("ignore")
from starlette import testclient
TestClient = functools.partial(testclient.TestClient, client=("203.0.113.7", 1))
from limitgate.asgi import RateLimitMiddleware
from limitgate.fastapi import RateLimit
app, a, b = fastapi.FastAPI(), fastapi.FastAPI(), fastapi.FastAPI()
"""
DJANGO = """
import django.conf, django.http, django.test, django.urls, pathlib
from limitgate.django import rate_limit

def by_host(get_response):
    def respond(request):
        request.urlconf = request.get_host()
        return get_response(request)
    return respond

for name in "a", "b":
    pathlib.Path(__file__).with_name(f"{name}.py").write_text(
        "from __main__ import django, rate_limit\\n"
        "view = rate_limit('5/hour')(lambda request: django.http.HttpResponse())\\n"
        "urlpatterns = [django.urls.path('x', view)]"
    )
urlpatterns = []
django.conf.settings.configure(
    ROOT_URLCONF=ROOT, MIDDLEWARE=["__main__.by_host"], ALLOWED_HOSTS=["*"], SECRET_KEY="test"
)
django.setup()
get = lambda name: django.test.Client().get("/x", HTTP_HOST=name)
"""

#: The code, and the policies whose Redis keys hold no place, as stored counts need.
APPS = {
    "two Flask apps": (
        FLASK
        + """
a.add_url_rule("/", "index", rate_limit("5/hour")(lambda: "a"))
b.add_url_rule("/", "index", rate_limit("5/hour")(lambda: "b"))
get = lambda name: globals()[name].test_client().get("/")
""",
        ["5/hour%20index"],
    ),
    "two Flask apps with other routes": (
        FLASK
        + """
a.add_url_rule("/", "one", rate_limit("5/hour")(lambda: "a"))
b.add_url_rule("/", "other", rate_limit("5/hour")(lambda: "b"))
get = lambda name: globals()[name].test_client().get("/")
""",
        ["5/hour%20one", "5/hour%20other"],
    ),
    "routes that differ only in case": (
        FLASK
        + """
a.add_url_rule("/a", "Page", rate_limit("5/hour")(lambda: "a"))
a.add_url_rule("/b", "page", rate_limit("5/hour")(lambda: "b"))
get = lambda name: a.test_client().get(f"/{name}")
""",
        ["5/hour%20page"],
    ),
    "two error handlers": (
        FLASK
        + """
a.register_error_handler(404, rate_limit("5/hour")(lambda error: "a"))
a.register_error_handler(410, rate_limit("5/hour")(lambda error: "b"))
a.add_url_rule("/b", "b", lambda: flask.abort(410))
get = lambda name: a.test_client().get(f"/{name}")
""",
        ["5/hour%20errorhandler%20%3Clambda%3E"],
    ),
    "two FastAPI apps": (
        FASTAPI
        + """
for each in a, b:
    each.get("/x", dependencies=[RateLimit("5/hour")])(lambda: "")
get = lambda name: TestClient(globals()[name]).get("/x")
""",
        ["5/hour%20get%20/x"],
    ),
    "a mounted app with its parent's route": (
        FASTAPI
        + """
for each in a, b:
    each.get("/x", dependencies=[RateLimit("5/hour")])(lambda: "")
a.mount("/b", b)
get = lambda name: TestClient(a).get({"a": "/x", "b": "/b/x"}[name])
""",
        ["5/hour%20get%20/b/x", "5/hour%20get%20/x"],
    ),
    "apps by host": (
        FASTAPI
        + """
for name, each in ("a", a), ("b", b):
    each.get("/x", dependencies=[RateLimit("5/hour")])(lambda: "")
    app.host(name, each)
get = lambda name: TestClient(app).get("/x", headers={"Host": name})
""",
        ["5/hour%20get%20/x"],
    ),
    "the middlewares of mounted apps": (
        FASTAPI
        + """
class Own(RateLimitMiddleware):
    def __init__(self, app):
        super().__init__(app, "5/hour")

a.add_middleware(RateLimitMiddleware, "5/hour")
b.add_middleware(Own)
app.mount("/a", a)
app.mount("/b", b)
get = lambda name: TestClient(app).get(f"/{name}/")
""",
        ["5/hour"],
    ),
    "a middleware and a limiter": (
        FASTAPI
        + """
import types
limiter = Limiter("5/hour")
b.add_middleware(RateLimitMiddleware, "5/hour")

def get(name):
    if name == "b":
        return TestClient(b).get("/")
    left = limiter.hit("203.0.113.7").remaining
    return types.SimpleNamespace(headers={"X-RateLimit-Remaining": left})
""",
        ["5/hour"],
    ),
    "a URLconf beside the root": ("ROOT = 'b'" + DJANGO, ["5/hour%20/x"]),
    "two URLconfs beside the root": ("ROOT = '__main__'" + DJANGO, []),
}


@pytest.mark.parametrize(
    ("apps", "url"),
    [*((each, url) for each in APPS for url in ("default", "redis")), ("two Flask apps", "shm")],
    indirect=["url"],
)
def test_they_are_apart_in_any_order_of_requests(run, url, shared_redis, apps):
    code, released = APPS[apps]
    assert run(code + WORKERS).split() == APART
    if url == shared_redis.url:
        names = [key.decode().split(":")[3:-1] for key in shared_redis.do("KEYS", "*")]
        assert len(names) == 2
        assert sorted(name for name, _, *place in names if not place) == released


def test_a_route_limit_is_apart_from_a_middleware_on_its_path(run, monkeypatch):
    monkeypatch.setenv("LIMITGATE_STORE", "shm://app")
    code = """
a.add_middleware(RateLimitMiddleware, "5/hour", methods="GET", path="/x")
a.get("/x", dependencies=[RateLimit("5/hour")])(lambda: "")
a.get("/x/y")(lambda: "")
print([TestClient(a).get("/x/y").status_code for _ in range(2)])
print(TestClient(a).get("/x").status_code)
import limitgate
print(limitgate.snapshot().requests["5/hour GET /x"]["allowed"])
"""
    assert run(FASTAPI + code).splitlines() == ["[200, 200]", "200", "4"]


def test_apps_that_are_served_side_by_side_fail_to_start(run, monkeypatch):
    monkeypatch.setenv("LIMITGATE_STORE", "shm://app")
    code = """
for each in a, b:
    each.add_middleware(RateLimitMiddleware, "5/hour")
with TestClient(a) as one, TestClient(b) as other:
    print(*[each.get("/").headers["X-RateLimit-Remaining"] for each in (one, other)])
"""
    said = run(FASTAPI + code)
    assert "its own name=" in said and "app.a" in said and "app.b" in said


def test_middlewares_in_a_factory_fail_to_start(run, monkeypatch):
    monkeypatch.setenv("LIMITGATE_STORE", "shm://app")
    code = """
def create_app():
    a.wsgi_app = RateLimitMiddleware(a.wsgi_app, "5/hour")
    b.wsgi_app = RateLimitMiddleware(b.wsgi_app, "5/hour")

in_handler(create_app)
print(*[each.test_client().get("/").headers["X-RateLimit-Remaining"] for each in (a, b)])
"""
    said = run(FLASK + code)
    assert "its own name=" in said and said.count("app.py:") == 2


def test_functions_that_one_view_calls_never_merge(run, monkeypatch):
    monkeypatch.setenv("LIMITGATE_STORE", "shm://app")
    code = """
helpers = {"a": rate_limit("5/hour")(lambda: "a"), "b": rate_limit("5/hour")(lambda: "b")}
a.add_url_rule("/<name>", "index", lambda name: helpers[name]())
a.testing = True
print(*[a.test_client().get(to).headers["X-RateLimit-Remaining"] for to in ("/a", "/b")])
"""
    said = run(FLASK + code)
    assert "its own name=" in said and said.count("app.py:") == 2
