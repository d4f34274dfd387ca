import asyncio
import io
import sys
import textwrap
import types

import django
import pytest
from django.core import checks
from django.core.exceptions import PermissionDenied
from django.http import FileResponse, HttpResponse, StreamingHttpResponse
from django.test import AsyncClient, Client, override_settings
from django.urls import path
from django.utils.decorators import method_decorator
from django.views import View

from limitgate import Limiter, PolicyError
from limitgate.django import RateLimitMiddleware, rate_limit
from tests.support.framework_adapters import MIDDLEWARE
from tests.support.servers import Process


@pytest.fixture(params=["wsgi", "asgi"])
def site(request):
    """Serves views by path, under extra settings. Gives a function that GETs a path."""
    overrides = []

    def get(target, method="get", **options):
        if request.param == "wsgi":
            return getattr(Client(), method)(target, **options)
        return asyncio.run(getattr(AsyncClient(), method)(target, **options))

    def serve(views, **extra):
        urls = types.ModuleType("urls")
        urls.urlpatterns = [path(route, view) for route, view in views.items()]
        overrides.append(override_settings(ROOT_URLCONF=urls, **extra))
        overrides[-1].enable()
        return get

    yield serve
    overrides.pop().disable()


def statuses(get, *paths):
    return [get(each).status_code for each in paths]


def view(request):
    return HttpResponse("a")


async def async_view(request):
    return HttpResponse("a")


def classes(base_get):
    def make(**members):
        return type("Items", (View,), {"get": base_get} | members)

    ways = [
        lambda limit: limit(make()).as_view(),
        lambda limit: limit(make().as_view()),
        lambda limit: make(get=limit(base_get)).as_view(),
        lambda limit: method_decorator(limit, name="dispatch")(make()).as_view(),
    ]
    if base_get is sync_get or django.VERSION >= (5, 2):  # Before that, it makes a method sync.
        ways.append(lambda limit: make(get=method_decorator(limit)(base_get)).as_view())
    return ways


def sync_get(self, request):
    return HttpResponse("a")


async def async_get(self, request):
    return HttpResponse("a")


@pytest.mark.parametrize(
    "build",
    [
        lambda limit: limit(view),
        lambda limit: limit(async_view),
        *classes(sync_get),
        *classes(async_get),
    ],
)
def test_every_kind_of_view_is_limited_on_its_own(site, build):
    get = site({name: build(rate_limit("2/minute", store="shm://one")) for name in "ab"})
    sent = [get(each) for each in ("/a", "/a", "/b", "/a")]
    assert [(each.status_code, each["X-RateLimit-Remaining"]) for each in sent] == [
        *[(200, "1"), (200, "0"), (200, "1"), (429, "0")]
    ]
    assert sent[-1].json()["policy"].startswith("2/minute /a")


def test_one_view_has_one_limit_at_all_of_its_urls(site):
    limited = rate_limit("1/minute")(view)
    assert statuses(site({"a": limited, "b": limited}), "/b", "/a") == [200, 429]


@pytest.mark.parametrize("target", [view, async_view])
def test_keys_may_be_sync_async_or_missing(site, target):
    def sync_key(request):
        with pytest.raises(RuntimeError):  # So it may use the database.
            asyncio.get_running_loop()
        return request.GET["user"]

    async def async_key(request):
        return request.GET.get("user")

    get = site(
        {
            str(n): rate_limit("1/minute", key=key)(target)
            for n, key in enumerate([sync_key, async_key])
        }
    )
    for n in "01":
        assert statuses(get, *(f"/{n}?{q}" for q in ("user=a", "user=b", "user=a", "", ""))) == [
            200,
            200,
            429,
            200,
            429,
        ]


def test_the_middleware_with_a_route_limit(site):
    policies = [{"name": "all", "limit": 3, "window": 60}]
    views = {
        "": rate_limit("1/minute")(view),
        "left": lambda request: HttpResponse(request.rate_limit.remaining),
    }
    get = site(views, MIDDLEWARE=MIDDLEWARE, LIMITGATE={"policies": policies})
    sent = [get("/"), get("/"), get("/left"), get("/absent"), get("/left")]
    assert [each.status_code for each in sent] == [200, 429, 200, 404, 429]
    assert [each["X-RateLimit-Limit"] for each in sent] == list("11333")
    assert (sent[2].content, sent[4].json()["policy"]) == (b"1", "all")


def test_the_short_form_and_a_custom_refusal(site):
    options = {
        "LIMIT": 1,
        "on_limited": lambda request, decision: HttpResponse(request.path, status=503),
    }
    get = site({"a": view}, MIDDLEWARE=MIDDLEWARE, LIMITGATE=options)
    get("/a")
    refusal = get("/a")
    assert (refusal.status_code, refusal.content, refusal["Retry-After"]) == (503, b"/a", "60")


def test_a_decorator_takes_the_settings_without_the_middleware(site):
    get = site(
        {"": rate_limit("1/minute")(view)},
        LIMITGATE={"policies": [], "trusted_proxies": "127.0.0.1"},
    )
    sent = [get("/", headers={"X-Forwarded-For": f"203.0.113.{n}"}) for n in (1, 2, 1)]
    assert [each.status_code for each in sent] == [200, 200, 429]


@pytest.mark.parametrize("limit", [{}, {"rate": "9/minute"}, {"limit": 9}, {"policies": []}])
def test_a_decorator_takes_the_refusal_of_any_form_of_the_settings(site, limit):
    extra = {"LIMITGATE": limit | {"refusal": {"status": 403}}, "MIDDLEWARE": MIDDLEWARE}
    get = site({"": rate_limit("1/minute")(view)}, **extra)
    assert statuses(get, "/", "/") == [200, 403]


@pytest.mark.parametrize(
    ("limit", "second"), [({}, 200), ({"policies": []}, 200), ({"rate": "9/minute"}, 429)]
)
def test_shadow_mode_covers_decorators_unless_it_stands_beside_one_limit(site, limit, second):
    get = site({"": rate_limit("1/minute")(view)}, LIMITGATE=limit | {"mode": "shadow"})
    assert statuses(get, "/", "/") == [200, second]


def test_an_exception_counts_as_its_status(site):
    def login(request, ok):
        if not ok:
            raise PermissionDenied
        return HttpResponse()

    get = site({"<int:ok>": rate_limit("1/minute", count=403)(login)})
    assert statuses(get, "/1", "/1", "/0", "/1") == [200, 200, 403, 429]


@pytest.mark.parametrize("way", ["middleware", "decorator"])
def test_a_refusal_raised_in_a_view_is_the_standard_429(site, way):
    budget = Limiter("1/hour")

    def spend(request):
        with budget.reserve("k"):
            return HttpResponse()

    extra = {"MIDDLEWARE": MIDDLEWARE, "LIMITGATE": {}} if way == "middleware" else {}
    get = site({"": spend if extra else rate_limit("9/minute")(spend)}, **extra)
    get("/")
    assert ((refusal := get("/"))["X-RateLimit-Limit"], refusal.json()["policy"]) == ("1", "1/hour")


@pytest.mark.parametrize(
    "make", [lambda: StreamingHttpResponse(iter("ab")), lambda: FileResponse(io.BytesIO(b"ab"))]
)
def test_a_stream_keeps_its_slot_until_it_ends(site, make):
    get = site({"": rate_limit("1/minute", algorithm="concurrency")(lambda request: make())})
    stream = get("/")
    assert statuses(get, "/") == [429]
    assert b"".join(stream.streaming_content) == b"ab"
    get("/").close()
    assert statuses(get, "/") == [200]


def test_a_stream_that_a_middleware_replaces_frees_its_slot(site):
    limit = rate_limit("1/minute", algorithm="concurrency")
    views = {"": limit(lambda request: FileResponse(io.BytesIO(b"ab"), headers={"ETag": '"1"'}))}
    get = site(views, MIDDLEWARE=["django.middleware.http.ConditionalGetMiddleware"])
    assert [get("/", headers={"If-None-Match": '"1"'}).status_code for _ in "ab"] == [304, 304]


def test_a_method_that_takes_no_request(site):
    class Form(View):
        def get(self, request):
            return self.form_valid("form")

        @rate_limit("1/minute")
        def form_valid(self, form):
            return HttpResponse(form)

    assert statuses(site({"": Form.as_view()}), "/", "/") == [200, 429]


class OwnMiddleware(RateLimitMiddleware):
    pass


@pytest.mark.parametrize(
    ("extra", "found"),
    [
        ({"MIDDLEWARE": MIDDLEWARE, "LIMITGATE": {"limit": 5}}, []),
        ({}, []),
        (
            {"MIDDLEWARE": MIDDLEWARE, "LIMITGATE": {"window": "soon", "limit": 1.5}},
            ["E001", "E001"],
        ),
        ({"MIDDLEWARE": MIDDLEWARE, "LIMITGATE": "absent.json"}, ["E001"]),
        ({"MIDDLEWARE": MIDDLEWARE}, ["E002"]),
        ({"LIMITGATE": {"limit": 5}}, ["E003"]),
        ({"LIMITGATE": {"rate": "5/hour", "store": "memory://"}}, ["E003"]),
        ({"LIMITGATE": {"trusted_proxies": ["10.0.0.0/8"], "store": "memory://"}}, []),
        ({"LIMITGATE": {"mode": "off"}}, []),
        ({"MIDDLEWARE": [f"{__name__}.OwnMiddleware"], "LIMITGATE": {"limit": 5}}, []),
        ({"MIDDLEWARE": [f"{__name__}.OwnMiddleware"]}, ["E002"]),
        ({"MIDDLEWARE": MIDDLEWARE, "LIMITGATE": {"key": "arg:key"}}, ["W001"]),
    ],
)
def test_the_system_check(extra, found):
    with override_settings(**extra):
        assert [each.id.removeprefix("limitgate.") for each in checks.run_checks()] == found


@pytest.mark.parametrize("parallel", [1, 2])
def test_manage_py_test_keeps_tests_apart(tmp_path, parallel):
    project = f"""
        from limitgate import Limiter
        SECRET_KEY, ROOT_URLCONF, MIDDLEWARE, urlpatterns = "test", "project", {MIDDLEWARE}, []
        LIMITGATE = Limiter("1/hour")
    """
    tests = """
        from django.test import SimpleTestCase

        def check(self):
            self.assertEqual([self.client.get("/").status_code for _ in range(2)], [404, 429])

        class First(SimpleTestCase):
            test_a = test_b = test_c = check

        class Second(First):
            pass
    """
    for name, code in {"project.py": project, "tests.py": tests}.items():
        (tmp_path / name).write_text(textwrap.dedent(code))
    command = (
        sys.executable,
        "-m",
        "django",
        "test",
        "--settings=project",
        f"--parallel={parallel}",
    )
    with Process(*command, cwd=tmp_path) as run:
        assert run.wait(60) == 0, run.output()
        assert "Ran 6 tests" in run.output()


def test_a_daily_quota_may_take_its_store_from_the_settings(site, monkeypatch):
    monkeypatch.setattr("limitgate._core.process.process.is_isolated", False)
    with override_settings(LIMITGATE={"store": "memory://"}):
        limit = rate_limit("1/day", calendar="UTC")
    get = site({"": limit(view)}, LIMITGATE={"store": "memory://"})
    assert statuses(get, "/", "/") == [200, 429]


def test_a_decorator_without_a_rate_is_refused(site):
    with pytest.raises(PolicyError, match="give a rate"):
        site({"": rate_limit(view)})("/")
