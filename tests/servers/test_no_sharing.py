"""Where processes cannot share counters, as on Windows."""

import pytest

from tests.support.living import FASTAPI, TARGETS, Server
from tests.support.servers import fetch, in_parallel, python, wait_until

NO_SHARING = """
import sys
sys.modules["fcntl"] = None
from limitgate._stores import alone
alone._WAIT_S = 0
"""
UVICORN = "uvicorn app:app --port {port}"
REMEDY = "Run one worker, or set LIMITGATE_STORE"

# Each has only a route limit. `MIDDLEWARE` stands for a line that may give it one.
ROUTE_ONLY = {
    "fastapi": (
        """
from fastapi import FastAPI
from limitgate.asgi import RateLimitMiddleware
from limitgate.fastapi import RateLimit

app = FastAPI()
app.get("/route", dependencies=[RateLimit("5/hour")])(lambda: "ok")
MIDDLEWARE
""",
        'app.add_middleware(RateLimitMiddleware, "99/hour", store=STORE)',
    ),
    "flask": (
        """
from flask import Flask, request
from limitgate.flask import rate_limit
from limitgate.wsgi import RateLimitMiddleware
from uvicorn.middleware.wsgi import WSGIMiddleware

site = Flask(__name__)
site.add_url_rule("/route", "route", rate_limit("5/hour")(lambda: "ok"))
MIDDLEWARE
app = WSGIMiddleware(site)
""",
        'site.wsgi_app = RateLimitMiddleware(site.wsgi_app, "99/hour", store=STORE)',
    ),
    "django": (
        """
from django.conf import settings
from django.core.asgi import get_asgi_application

settings.configure(ROOT_URLCONF="urls", ALLOWED_HOSTS=["*"], INSTALLED_APPS=["limitgate.django"])
MIDDLEWARE
app = get_asgi_application()
""",
        'settings.LIMITGATE = {"rate": "99/hour", "store": STORE}',
    ),
}
URLS = """
from django.http import HttpResponse
from django.urls import path
from limitgate.django import rate_limit

urlpatterns = [path("route", rate_limit("5/hour")(lambda request: HttpResponse()))]
"""


def route_only(framework, store=None):
    source, middleware = ROUTE_ONLY[framework]
    return source.replace("MIDDLEWARE", middleware.replace("STORE", repr(store)) if store else "")


def serve(directory, source, options, **env):
    (directory / "urls.py").write_text(URLS)
    env = {"TMPDIR": str(directory), **env}
    return Server(directory, NO_SHARING + source, f"{UVICORN} {options}", env=env)


def started(server):
    return server.output().count("startup complete")


FAILING = {
    "limiter": FASTAPI,
    "middleware": FASTAPI.replace('limiter = Limiter("5/hour")', ""),
}


@pytest.mark.parametrize("app", FAILING)
def test_a_second_worker_fails_to_start(tmp_path, app):
    with serve(tmp_path, FAILING[app], "--workers 2") as server:
        wait_until(lambda: REMEDY in server.output(), 60)
        assert started(server) <= 1


@pytest.mark.parametrize("framework", ROUTE_ONLY)
def test_a_second_worker_admits_nothing_under_a_route_limit_and_says_why(tmp_path, framework):
    with serve(tmp_path, route_only(framework), "--workers 2") as server:
        wait_until(lambda: started(server) == 2, 60)
        statuses = []

        def has_met_both():
            statuses.extend(in_parallel(16, lambda: fetch(server.port, "/route").status, 8))
            return {429, 503} <= set(statuses)

        wait_until(has_met_both, 60)
        assert statuses.count(200) == 5 and set(statuses) == {200, 429, 503}
        assert REMEDY in server.output()


@pytest.mark.parametrize(
    ("framework", "by"), [*((each, "middleware") for each in ROUTE_ONLY), ("flask", "environment")]
)
def test_workers_start_if_their_route_limits_count_in_redis(tmp_path, shared_redis, framework, by):
    shared_redis.do("FLUSHALL")
    url = f"{shared_redis.url}?socket_timeout=10"
    env = {"LIMITGATE_STORE": url} if by == "environment" else {}
    source = route_only(framework, None if env else url)
    with serve(tmp_path, source, "--workers 2", **env) as server:
        wait_until(lambda: started(server) == 2, 60)
        assert server.passed("/route", 20) == 5
        assert REMEDY not in server.output()


def test_workers_start_if_each_is_to_count_apart(tmp_path):
    source = route_only("flask").replace('"5/hour"', '"5/hour", store="memory://"')
    with serve(tmp_path, source, "--workers 2") as server:
        wait_until(lambda: started(server) == 2, 60)
        assert 5 <= server.passed("/route", 20) <= 10


def test_one_worker_holds_the_limit(tmp_path):
    with serve(tmp_path, FASTAPI, "--reload") as server:
        assert [server.passed(target, 6) for target in TARGETS] == [5] * 4


def test_a_pool_may_import_an_app_that_it_does_not_serve(tmp_path):
    (tmp_path / "app.py").write_text(NO_SHARING + route_only("flask") + "def meet(b): b.wait(30)")
    code = """
        import app, multiprocessing
        context = multiprocessing.get_context("spawn")
        barrier = context.Barrier(2)
        both = [context.Process(target=app.meet, args=[barrier]) for _ in range(2)]
        for each in both:
            each.start()
        print([each.join() or each.exitcode for each in both])
    """
    assert python(code, cwd=tmp_path) == "[0, 0]"
