"""The same traffic through another limiter and through its translation in docs/migrating.md."""

import random
import re
import time
from types import SimpleNamespace

import django_ratelimit.core
import fastapi
import flask
import flask_limiter
import limits.storage.memory
import pytest
import slowapi
from django.core.cache import cache
from django.http import HttpResponse
from django.test import Client, SimpleTestCase
from django.urls import path
from django_ratelimit.decorators import ratelimit
from flask_limiter.util import get_remote_address
from rest_framework import authentication, throttling
from rest_framework.views import APIView, Response
from slowapi.middleware import SlowAPIASGIMiddleware
from slowapi.util import get_remote_address as slowapi_address

import limitgate.django
from limitgate import Limiter, drf, testing
from limitgate.fastapi import RateLimit
from limitgate.flask import rate_limit
from tests.support.adapters import A, B, asgi_response, call_wsgi, http_scope, wsgi_environ
from tests.support.servers import ROOT

RATE = "3/minute"
EVERY_STATUS = ["1xx", "2xx", "3xx", "4xx", "5xx"]


@pytest.fixture(autouse=True)
def one_clock(monkeypatch, clock):
    monkeypatch.setattr(
        limits.storage.memory, "time", SimpleNamespace(**vars(time) | {"time": clock})
    )
    monkeypatch.setattr(throttling.SimpleRateThrottle, "timer", clock)


def traffic(count=150):
    """Pauses and requests. No pauses add up to a whole window, where limiters may round apart."""
    pick = random.Random(16).choice
    for _ in range(count):
        target = pick(["/item/1", "/item/2", "/own", "/other", "/absent"])
        target += f"?user={pick('ab')}&staff={pick('001')}&status={pick([200, 401])}"
        yield pick([0, 0, 0, 1.001, 3.001]), (target, pick(["GET", "POST"]), pick([A, A, B]))


def assert_agree(clock, theirs, ours, requests):
    found = []
    for pause, request in requests:
        clock.advance(pause)
        found.append((theirs(*request), ours(*request)))
    assert [each for each, _ in found] == [each for _, each in found]
    assert {200, 429} <= {each for each, _ in found}


def flask_app(limits_by_view, app=None):
    app = app or flask.Flask(__name__)
    for name, rule in {"item": "/item/<n>", "own": "/own", "other": "/other"}.items():

        def view(**_):
            return "a", int(flask.request.args.get("status", 200))

        view.__name__ = view.__qualname__ = name
        limited = limits_by_view.get(name, lambda view: view)(view)
        app.add_url_rule(rule, name, limited, methods=["GET", "POST"])
    return lambda *request: call_wsgi(app, wsgi_environ(*request)).status


def with_flask_limiter(limits_for, **options):
    app = flask.Flask(__name__)
    app.limiter = flask_limiter.Limiter(get_remote_address, storage_uri="memory://", **options)
    app.limiter.init_app(app)
    return app.limiter, flask_app(limits_for(app.limiter), app)


def user():
    return flask.request.args["user"]


def is_staff():
    return flask.request.args["staff"] == "1"


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({}, {}),
        ({"key_func": user}, {"key": user}),
        ({"cost": 2}, {"cost": 2}),
        ({"methods": ["POST"]}, {"methods": ["POST"]}),
        ({"per_method": True}, {"key": ["ip", "method"]}),
        ({"exempt_when": is_staff}, {"skip": is_staff}),
        ({"deduct_when": lambda response: response.status_code == 401}, {"count": 401}),
    ],
    ids=lambda options: " ".join(options),
)
def test_flask_limiters_decorator(clock, theirs, ours):
    views = ("item", "own")
    _, peer = with_flask_limiter(lambda limiter: {n: limiter.limit(RATE, **theirs) for n in views})
    translated = flask_app({name: rate_limit(RATE, clock=clock, **ours) for name in views})
    assert_agree(clock, peer, translated, traffic())


def test_flask_limiters_shared_limit(clock):
    views, shared = ("item", "own"), rate_limit(limiter=Limiter(RATE, clock=clock))
    _, peer = with_flask_limiter(lambda each: dict.fromkeys(views, each.shared_limit(RATE, "both")))
    assert_agree(clock, peer, flask_app(dict.fromkeys(views, shared)), traffic())


def test_flask_limiters_defaults_exempt_and_filter(clock):
    limiter, peer = with_flask_limiter(
        lambda each: {"own": each.limit("6/minute"), "other": each.exempt}, default_limits=[RATE]
    )
    limiter.request_filter(is_staff)
    common = {"skip": is_staff, "clock": clock}
    app = rate_limit(RATE, default=True, exempt="/other", **common)(flask.Flask(__name__))
    assert_agree(clock, peer, flask_app({"own": rate_limit("6/minute", **common)}, app), traffic())


@pytest.mark.parametrize("theirs", [{"methods": ["POST"]}, {"override_defaults": False}], ids=str)
def test_flask_limiters_defaults_beside_a_routes_limit(clock, theirs):
    _, peer = with_flask_limiter(
        lambda each: {"own": each.limit("6/minute", **theirs)}, default_limits=[RATE]
    )
    app = rate_limit(RATE, default=True, clock=clock)(flask.Flask(__name__))
    rates = "6/minute" if "methods" in theirs else f"6/minute; {RATE}"
    own = rate_limit(rates, methods=theirs.get("methods"), clock=clock)
    assert_agree(clock, peer, flask_app({"own": own}, app), traffic())


def test_flask_limiters_limit_on_a_blueprint(clock):
    def served(app, on_blueprint, on_view):
        blueprint = flask.Blueprint("all", __name__)
        on_blueprint(blueprint)
        flask_app({"own": on_view}, blueprint)
        app.register_blueprint(blueprint)
        return lambda *request: call_wsgi(app, wsgi_environ(*request)).status

    theirs, ours = flask.Flask(__name__), flask.Flask(__name__)
    limiter = flask_limiter.Limiter(get_remote_address, app=theirs, storage_uri="memory://")
    peer = served(theirs, limiter.limit(RATE), limiter.limit("6/minute"))
    limits = rate_limit(RATE, default=True, clock=clock), rate_limit("6/minute", clock=clock)
    assert_agree(clock, peer, served(ours, *limits), traffic())


def test_flask_limiters_application_limits(clock):
    _, peer = with_flask_limiter(
        lambda each: {"own": each.limit(RATE)}, application_limits=["20/minute"]
    )
    app = flask.Flask(__name__)
    rate_limit("20/minute", count=EVERY_STATUS, skip=lambda r: not r.endpoint, clock=clock)(app)
    assert_agree(clock, peer, flask_app({"own": rate_limit(RATE, clock=clock)}, app), traffic())


def statuses_at(clock, moments, *limiters):
    start, found = clock.now, []
    for moment in moments:
        clock.now = start + moment
        found.append([send("/own") for send in limiters])
    return [list(each) for each in zip(*found, strict=True)]


def test_the_sliding_window_rounds_the_other_way(clock):
    _, peer = with_flask_limiter(
        lambda each: {"own": each.limit(RATE)}, strategy="sliding-window-counter"
    )
    ours = flask_app({"own": rate_limit(RATE, algorithm="sliding-window", clock=clock)})
    assert statuses_at(clock, [0, 0, 0, 0, 61, 61], peer, ours) == [
        [200, 200, 200, 429, 200, 429],
        [200, 200, 200, 429, 429, 429],
    ]


def test_a_request_that_one_rate_refuses_is_charged_to_no_other(clock):
    rates = "2/10 seconds; 2/minute"
    _, peer = with_flask_limiter(lambda each: {"own": each.limit(rates)})
    ours = flask_app({"own": rate_limit(rates, clock=clock)})
    assert statuses_at(clock, [0, 0, 59, 59, 61], peer, ours) == [
        [200, 200, 429, 429, 429],
        [200, 200, 429, 429, 200],
    ]


def fastapi_app(app, decorators, dependencies):
    for name, rule in {"item": "/item/{n}", "own": "/own", "other": "/other"}.items():

        async def view(request: fastapi.Request):
            return 1

        view.__name__ = name
        limited = decorators.get(name, lambda view: view)(view)
        app.add_api_route(
            rule, limited, methods=["GET", "POST"], dependencies=dependencies.get(name)
        )
    return lambda *request: asgi_response(app, http_scope(*request)).status


def with_slowapi(decorators_for, **options):
    app = fastapi.FastAPI()
    app.state.limiter = slowapi.Limiter(slowapi_address, **options)
    app.add_middleware(SlowAPIASGIMiddleware)
    return fastapi_app(app, decorators_for(app.state.limiter), {})


def by_user(request):
    return request.query_params["user"]


def of_staff(request):
    return request.query_params["staff"] == "1"


PER_URL = {"key": ["ip", "path"]}


@pytest.mark.parametrize(
    ("style", "theirs", "ours"),
    [
        ("url", {}, PER_URL),
        ("endpoint", {}, {}),
        (
            "url",
            {"key_func": by_user},
            {"key": lambda request: (by_user(request), request.url.path)},
        ),
        ("url", {"exempt_when": of_staff}, {"skip": of_staff, **PER_URL}),
    ],
)
def test_slowapis_decorator(clock, style, theirs, ours):
    peer = with_slowapi(lambda each: {"item": each.limit(RATE, **theirs)}, key_style=style)
    translated = fastapi_app(
        fastapi.FastAPI(), {}, {"item": [RateLimit(RATE, clock=clock, **ours)]}
    )
    assert_agree(clock, peer, translated, traffic())


@pytest.mark.parametrize(("style", "ours"), [("url", PER_URL), ("endpoint", {})])
def test_slowapis_defaults(clock, style, ours):
    peer = with_slowapi(
        lambda each: {"own": each.limit("6/minute")}, default_limits=[RATE], key_style=style
    )
    app = fastapi.FastAPI(dependencies=[RateLimit(RATE, default=True, clock=clock, **ours)])
    translated = fastapi_app(app, {}, {"own": [RateLimit("6/minute", clock=clock)]})
    assert_agree(clock, peer, translated, traffic())


def test_slowapis_application_limits(clock):
    peer = with_slowapi(lambda each: {"own": each.limit(RATE)}, application_limits=["9/minute"])
    app = fastapi.FastAPI(dependencies=[RateLimit("9/minute", exempt="/own", clock=clock)])
    assert_agree(
        clock, peer, fastapi_app(app, {}, {"own": [RateLimit(RATE, clock=clock)]}), traffic()
    )


class ByQuery(authentication.BaseAuthentication):
    def authenticate(self, request):
        if request.query_params.get("staff") == "1":
            return SimpleNamespace(pk=request.query_params["user"], is_authenticated=True), None


@pytest.fixture
def with_drf(serve, monkeypatch, clock):
    """Gives REST framework's throttle of some name, and ours."""
    rates = dict.fromkeys(("anon", "user", "items"), "3/min")
    monkeypatch.setattr(throttling.SimpleRateThrottle, "THROTTLE_RATES", rates)
    cache.clear()

    def both(name):
        def view(module, scope):
            members = {"authentication_classes": [ByQuery], "throttle_scope": scope}
            members |= dict.fromkeys(("get", "post"), lambda *_, **__: Response(1))
            return type("A", (APIView,), {"throttle_classes": [getattr(module, name)], **members})

        def sender(root):
            return lambda target, method="GET", peer=A: (
                Client().generic(method, f"/{root}{target}", REMOTE_ADDR=peer).status_code
            )

        scopes = {"item/<n>": "items", "own": "items", "other": None}
        serve(
            *(
                path(f"{root}/{url}", view(module, scope).as_view())
                for root, module in {"theirs": throttling, "ours": drf}.items()
                for url, scope in scopes.items()
            ),
            LIMITGATE={"policies": [], "clock": clock},
        )
        return sender("theirs"), sender("ours")

    return both


@pytest.mark.parametrize("name", ["AnonRateThrottle", "UserRateThrottle", "ScopedRateThrottle"])
def test_rest_frameworks_throttles_in_bursts(clock, with_drf, name):
    bursts = [(0 if n % 25 else 61, request) for n, (_, request) in enumerate(traffic())]
    assert_agree(clock, *with_drf(name), bursts)


def test_rest_framework_gives_requests_back_one_by_one(clock, with_drf):
    assert statuses_at(clock, [0, 30, 30, 30, 61, 61, 91, 91], *with_drf("UserRateThrottle")) == [
        [200, 200, 200, 429, 200, 429, 200, 200],
        [200, 200, 200, 429, 200, 200, 200, 429],
    ]


def test_a_projects_own_tests_of_throttles(serve):
    throttle = type("Slow", (drf.AnonRateThrottle,), {"rate": "3/min"})
    view = type("A", (APIView,), {"throttle_classes": [throttle], "get": lambda *_: Response(1)})
    serve(path("", view.as_view()))
    page = (ROOT / "docs/migrating.md").read_text()
    exec(re.search(r"(?s)```py\n(from limitgate.testing .*?)```", page)[1], names := {})
    (case := SimpleTestCase()).client = Client()
    names["test_the_throttle_lets_up"](case)
    for _ in "ab":
        assert [Client().get("/").status_code for _ in range(4)] == [200, 200, 200, 429]
        testing.reset()


def with_user(view):
    def authenticated(request, **_):
        pk = request.GET["user"] if request.GET["staff"] == "1" else None
        request.user = SimpleNamespace(pk=pk, is_authenticated=pk is not None)
        return view(request)

    return authenticated


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"key": "ip"}, {}),
        ({"key": "user_or_ip"}, {"key": lambda request: request.user.pk}),
        ({"key": "get:user"}, {"key": "arg:user"}),
        (
            {"key": "ip", "method": ratelimit.UNSAFE},
            {"methods": ["POST", "PUT", "DELETE"]},
        ),
        ({"key": "ip", "group": "api"}, {"name": "api"}),
    ],
)
def test_django_ratelimit_in_bursts(serve, monkeypatch, clock, theirs, ours):
    def patterns(root, decorator):
        for url in ("item/<n>", "own"):

            def view(request):
                return HttpResponse()

            view.__qualname__ = url
            yield path(f"{root}/{url}", with_user(decorator(view)))

    def sender(root):
        def send(target, method, peer):
            return Client().generic(method, f"/{root}{target}", REMOTE_ADDR=peer).status_code

        return lambda *request: {403: 429}.get(status := send(*request), status)

    monkeypatch.setattr(django_ratelimit.core, "time", SimpleNamespace(time=clock))
    cache.clear()
    serve(
        *patterns("theirs", ratelimit(rate="3/m", **theirs)),
        *patterns("ours", limitgate.django.rate_limit("3/m", **ours)),
        LIMITGATE={"clock": clock},
    )
    bursts = [(0 if n % 50 else 61, request) for n, (_, request) in enumerate(traffic())]
    assert_agree(clock, sender("theirs"), sender("ours"), bursts)
