import functools
import io
from types import SimpleNamespace
from wsgiref.util import FileWrapper

import pytest
from flask import Blueprint, Flask, abort, g, request, send_file
from flask.views import MethodView
from werkzeug.local import LocalProxy

from limitgate import Limiter
from limitgate.flask import rate_limit
from limitgate.wsgi import RateLimitMiddleware
from tests.support.adapters import A, wsgi_environ


@pytest.fixture
def app():
    return Flask(__name__)


def statuses(app, *paths, method="GET"):
    return [
        app.test_client().open(path, method=method, buffered=True).status_code for path in paths
    ]


async def async_view():
    return "a"


def logged_in(view):
    @functools.wraps(view)
    def checked():
        g.user = "someone"
        return view()

    return checked


@pytest.mark.parametrize(
    "view",
    [
        lambda: {"a": 1},
        lambda: ("a", 201, {"X": "1"}),
        lambda: abort(404),
        lambda: 1 / 0,
        async_view,
    ],
)
def test_every_kind_of_answer_is_limited_and_has_the_headers(app, view):
    app.add_url_rule("/", "search", rate_limit("2/minute")(view))
    sent = [app.test_client().get("/") for _ in range(3)]
    assert [each.headers.getlist("X-RateLimit-Remaining") for each in sent] == [["1"], ["0"], ["0"]]
    assert (sent[2].status_code, sent[2].json["policy"]) == (429, "2/minute search")


@pytest.mark.parametrize("order", ["rlk", "rkl", "lrk", "lkr"])
def test_no_order_of_decorators_switches_the_limit_off(app, order):
    """From the top: r is the route, l the limit, and k the login that sets the key."""
    names = {"r": app.get("/"), "l": rate_limit("2/minute", key=lambda: g.user), "k": logged_in}
    exec("".join(f"@{letter}\n" for letter in order) + "def view(): return 'a'", names)
    assert statuses(app, *"///") == [200, 200, 429]


def test_a_limit_between_two_routes_covers_both(app):
    @app.get("/a")
    @rate_limit("2/minute")
    @app.get("/b", endpoint="b")
    def view():
        return "a"

    assert statuses(app, "/a", "/a", "/a", "/b", "/b", "/b") == [200, 200, 429] * 2


def test_a_view_may_also_be_routed_without_its_limit(app):
    def view():
        return "a"

    app.add_url_rule("/free", "free", view)
    app.add_url_rule("/limited", "limited", rate_limit("1/minute")(view))
    assert statuses(app, "/free", "/free", "/limited", "/limited") == [200, 200, 200, 429]


def test_views_are_apart_and_a_blueprint_is_one(app, store):
    blueprint, limit = Blueprint("api", __name__), rate_limit("1/minute", **store)
    rate_limit("2/minute", **store)(blueprint)
    for name in "ab":
        app.add_url_rule(f"/{name}", name, limit(lambda: "a"))
        blueprint.add_url_rule(f"/api/{name}", name, lambda: "a")
    app.register_blueprint(blueprint)
    assert statuses(app, "/api/a", method="OPTIONS") == [200]
    assert statuses(app, "/a", "/b", "/a", "/api/a", "/api/b", "/api/a") == [200, 200, 429] * 2


def test_a_class_and_its_methods(app):
    @rate_limit("3/minute")
    class Items(MethodView):
        def get(self):
            return "a"

        @rate_limit("1/minute")
        async def post(self):
            return "a"

    class Subclass(Items):
        decorators = ()

    app.add_url_rule("/", view_func=Subclass.as_view("items"))
    assert statuses(app, "/", "/", method="POST") + statuses(app, *"///") == [
        200,
        429,
        200,
        200,
        429,
    ]


def test_under_the_middleware(app, make):
    app.wsgi_app = RateLimitMiddleware(app.wsgi_app, limiter=(limiter := make("3/minute")))
    app.get("/")(rate_limit("1/minute")(lambda: "a"))
    sent = [app.test_client().get("/") for _ in range(5)]
    assert [each.status_code for each in sent] == [200, 429, 429, 429, 429]
    assert {tuple(each.headers.getlist("X-RateLimit-Limit")) for each in sent} == {("1",)}
    assert limiter.peek("127.0.0.1").remaining == 2


def test_counted_statuses_and_a_key_from_the_request(app):
    @app.get("/<int:status>")
    @rate_limit("1/minute", key=lambda request: request.args["user"], count=401)
    def login(status):
        abort(status)

    assert statuses(app, "/404?user=a", "/401?user=a", "/401?user=a", "/401", "/401") == [
        404,
        401,
        429,
        401,
        429,
    ]


@pytest.mark.parametrize(
    "view",
    [lambda: "a", lambda: iter("ab"), lambda: send_file(io.BytesIO(b"a"), "a/b"), lambda: 1 / 0],
)
@pytest.mark.parametrize("debug", [False, True])
def test_a_slot_is_released_however_the_response_ends(app, view, debug):
    limiter, app.debug = Limiter("1/minute", algorithm="concurrency"), debug
    app.add_url_rule("/", "export", rate_limit(limiter=limiter)(view))
    try:
        with app.test_client().get("/") as response:
            assert limiter.peek("127.0.0.1").allowed or response.status_code == 200
    except ZeroDivisionError:
        assert debug
    assert limiter.peek("127.0.0.1")


def test_a_stream_keeps_its_slot(app):
    app.get("/")(rate_limit("1/minute", algorithm="concurrency")(lambda: iter("ab")))
    with app.test_client().get("/"):
        assert statuses(app, "/") == [429]


class FileWithLength(FileWrapper):
    """As waitress has."""

    def __len__(self):
        return 0


@pytest.mark.parametrize("wrapper", [FileWrapper, FileWithLength])
@pytest.mark.parametrize(("size", "is_short"), [(2, True), (100_000, False)])
def test_a_file_keeps_its_slot_until_it_is_sent(app, wrapper, size, is_short):
    limiter = Limiter("1/minute", algorithm="concurrency")
    app.get("/")(rate_limit(limiter=limiter)(lambda: send_file(io.BytesIO(bytes(size)), "a/b")))
    body = app(wsgi_environ() | {"wsgi.file_wrapper": wrapper}, lambda *head: None)
    assert (type(body) is not wrapper, limiter.peek(A).allowed) == (is_short, False)
    assert (len(b"".join(body)), limiter.peek(A).allowed) == (size, is_short)
    body.close()
    assert limiter.peek(A)


def test_a_refusal_raised_in_a_view_is_the_standard_429(app):
    budget = Limiter("1/hour")
    app.get("/")(lambda: str(budget.reserve("k").__enter__()))
    assert statuses(app, "/") == [200]
    assert app.test_client().get("/").headers["Retry-After"] == "3600"


def test_a_decorator_without_a_rate_is_refused(app):
    with pytest.raises(AttributeError, match="give a rate"):
        app.get("/")(rate_limit(lambda: "a"))


def test_nested_blueprints_of_one_name_are_apart_and_a_catch_all_gets_no_refusal(app, store):
    for version in "12":
        parent, child = Blueprint(f"v{version}", __name__), Blueprint("users", __name__)
        rate_limit("1/minute", **store)(child)
        child.add_url_rule("/", "all", lambda: "a")
        child.register_error_handler(Exception, lambda error: ("failed", 500))
        parent.register_blueprint(child)
        app.register_blueprint(parent, url_prefix=f"/{version}")
    assert statuses(app, "/1/", "/2/", "/1/") == [200, 200, 429]


def test_methods_exempt_and_preflights(app):
    for path, options in {"/m": {"methods": "POST"}, "/e": {"exempt": "/e"}, "/p": {}}.items():
        view = rate_limit("1/minute", **options)(
            lambda: ("a", {"Access-Control-Allow-Methods": "*"})
        )
        app.add_url_rule(path, path, view, methods=["GET", "POST", "OPTIONS"])
    assert statuses(app, "/m", "/m", "/e", "/e") == [200] * 4
    assert statuses(app, "/m", "/m", method="POST") == [200, 429]
    preflight = {"Origin": "https://app.example", "Access-Control-Request-Method": "POST"}
    app.test_client().options("/p", headers=preflight)
    assert statuses(app, "/p", "/p") == [200, 429]


async def fails():
    raise KeyError("user")


@pytest.mark.parametrize(
    "key",
    [
        lambda: None + 1,
        lambda: LocalProxy(lambda: SimpleNamespace(is_authenticated=False)),
        lambda: g.user,
        lambda: SimpleNamespace(is_authenticated=False),
        fails,
    ],
)
def test_what_is_no_key_is_counted_by_address(app, key):
    app.get("/")(rate_limit("1/minute", key=key)(lambda: "a"))
    assert statuses(app, "/", "/") == [200, 429]
    assert app.test_client().get("/", environ_base={"REMOTE_ADDR": "::1"}).status_code == 200


def test_a_stream_that_is_replaced_frees_its_slot(app):
    app.get("/")(rate_limit("1/minute", algorithm="concurrency")(lambda: iter("ab")))
    app.after_request(lambda response: app.response_class("b", response.status))
    assert statuses(app, "/", "/") == [200, 200]


def test_a_policy_that_the_middleware_applied_is_not_charged_again(app):
    limiter = Limiter("2/minute")
    app.wsgi_app = RateLimitMiddleware(app.wsgi_app, limiter=limiter)
    app.get("/")(rate_limit(limiter=limiter)(lambda: "a"))
    assert statuses(app, *"///") == [200, 200, 429]


def test_a_proxy_is_a_key_only_if_its_object_is(app):
    app.testing = True
    user = SimpleNamespace(is_authenticated=True, get_id=lambda: "7")
    for name, key in {"user": LocalProxy(lambda: user), "other": LocalProxy(object)}.items():
        limit = rate_limit("1/minute", key=lambda request, key=key: key)
        app.add_url_rule(f"/{name}", name, limit(lambda: "a"))
    assert statuses(app, "/user") == [200]
    assert app.test_client().get("/user", environ_base={"REMOTE_ADDR": "::1"}).status_code == 429
    with pytest.raises(TypeError, match="object"):
        statuses(app, "/other")


def test_a_blueprints_limit_can_be_reset(app):
    blueprint, limit = Blueprint("api", __name__), rate_limit("1/minute")
    blueprint.add_url_rule("/", "all", lambda: "a")
    app.register_blueprint(limit(blueprint))
    assert statuses(app, "/", "/") == [200, 429]
    with app.app_context():
        limit.reset("127.0.0.1")
    assert statuses(app, "/", "/") == [200, 429]


@pytest.mark.parametrize(("default", "second_view"), [(True, 200), (False, 429)])
def test_a_blueprint_may_be_limited_after_it_is_registered(app, default, second_view):
    parent, child = Blueprint("v1", __name__), Blueprint("api", __name__)
    for name in "ab":
        child.add_url_rule(f"/{name}", name, lambda: "a")
    parent.register_blueprint(child)
    app.register_blueprint(parent)
    app.add_url_rule("/free", "free", lambda: "a")
    rate_limit("2/minute", default=default)(child)
    assert statuses(app, "/a", "/a", "/a", "/b") == [200, 200, 429, second_view]
    assert statuses(app, *["/free"] * 3) == [200] * 3


def test_a_blueprints_limit_runs_after_the_login_that_was_declared_before_it(app):
    blueprint = Blueprint("api", __name__)
    blueprint.before_request(lambda: setattr(g, "user", request.args["user"]))
    blueprint.add_url_rule("/", "all", lambda: "a")
    app.register_blueprint(rate_limit("1/minute", key=lambda: g.user)(blueprint))
    assert statuses(app, "/?user=a", "/?user=b", "/?user=a") == [200, 200, 429]


def test_a_limit_whose_store_cannot_be_opened_stops_only_its_own_route(app):
    app.add_url_rule("/a", "a", rate_limit("1/minute", store="file:///dev/null/a")(lambda: "a"))
    app.add_url_rule("/b", "b", rate_limit("1/minute")(lambda: "b"))
    assert statuses(app, "/b", "/a", "/b") == [200, 503, 429]


def test_a_limit_with_the_name_of_the_middlewares_keeps_its_own_number(app):
    app.wsgi_app = RateLimitMiddleware(app.wsgi_app, "9/minute", name="api")
    app.get("/")(rate_limit("2/minute", name="api")(lambda: "a"))
    assert statuses(app, *"///") == [200, 200, 429]
