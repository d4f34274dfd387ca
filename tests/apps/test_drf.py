from types import SimpleNamespace

import pytest
from django.test import Client, override_settings
from django.urls import path
from django.utils.decorators import method_decorator
from rest_framework import authentication, exceptions, routers, viewsets
from rest_framework.decorators import action, api_view, authentication_classes
from rest_framework.response import Response
from rest_framework.test import APIRequestFactory
from rest_framework.views import APIView

import limitgate
from limitgate import Limiter, PolicyError, RateLimited, drf
from limitgate.django import rate_limit
from limitgate.django.site import bind_site
from tests.support.framework_adapters import MIDDLEWARE
from tests.support.servers import python


class Token(authentication.BaseAuthentication):
    def authenticate(self, request):
        if (name := request.headers.get("Token")) == "wrong":
            raise exceptions.AuthenticationFailed
        return (SimpleNamespace(pk=name, is_authenticated=True), None) if name else None


class Plain(APIView):
    authentication_classes = (Token,)

    def get(self, request):
        return Response("a")


class Items(viewsets.ViewSet):
    authentication_classes = (Token,)

    def list(self, request):
        return Response("a")

    def create(self, request):
        return Response("a")

    def retrieve(self, request, pk):
        return Response("a")


def kind(base, **members):
    return type("Limited", (base,), members)


def routed(viewset):
    router = routers.SimpleRouter()
    router.register("items", viewset, "items")
    return router.urls


def send(target="/", method="GET", peer="127.0.0.1", **headers):
    return Client().generic(method, target, headers=headers, REMOTE_ADDR=peer)


def statuses(count, *request, **headers):
    return [send(*request, **headers).status_code for _ in range(count)]


BY_ACTION = {
    "decorators": lambda options: kind(
        Items,
        list=rate_limit("5/hour", **options)(Items.list),
        create=rate_limit("5/hour", **options)(Items.create),
    ),
    "method_decorator": lambda options: method_decorator(rate_limit("5/hour", **options), "list")(
        method_decorator(rate_limit("5/hour", **options), "create")(kind(Items))
    ),
    "throttles": lambda options: kind(
        Items,
        throttle_classes=[drf.Throttle("5/hour", actions=a, **options) for a in ("list", "create")],
    ),
}


@pytest.mark.parametrize("way", BY_ACTION)
def test_equal_limits_on_two_actions_are_apart_in_every_worker(serve, store, way):
    def allowed(*methods):
        serve(*routed(BY_ACTION[way](store)))
        return [statuses(3, "/items/", method).count(200) for method in methods]

    assert allowed("GET", "POST", "GET") == [3, 3, 2]
    assert statuses(9, "/items/1/") == [200] * 9
    if store["store"] != "memory://":
        assert allowed("POST", "GET") == [2, 0]


@pytest.mark.parametrize("way", ["decorator", "throttle"])
def test_a_viewsets_limit_covers_all_of_its_urls(serve, way):
    if way == "decorator":
        serve(*routed(rate_limit("2/hour")(kind(Items))))
    else:
        serve(*routed(kind(Items, throttle_classes=[drf.Throttle("2/hour")])))
    assert [send(url).status_code for url in ("/items/1/", "/items/", "/items/2/")] == [
        200,
        200,
        429,
    ]


def test_an_extra_action_has_its_own_throttles(serve):
    class Reports(Items):
        throttle_classes = (drf.Throttle("1/hour", store="shm://one"),)

        @action(detail=True, throttle_classes=[drf.Throttle("1/hour", store="shm://one")])
        def export(self, request, pk):
            return Response("a")

    serve(*routed(Reports))
    assert statuses(2, "/items/") == statuses(2, "/items/1/export/") == [200, 429]


def test_a_misspelt_action_is_loud(serve):
    serve(*routed(kind(Items, throttle_classes=[drf.Throttle("1/hour", actions="craete")])))
    with pytest.raises(PolicyError, match="craete"):
        send("/items/")


def function_view(decorate=lambda view: view):
    return api_view()(authentication_classes([Token])(decorate(lambda request: Response("a"))))


PLACES = {
    "class": lambda limit: limit(kind(Plain)).as_view(),
    "as_view": lambda limit: limit(Plain.as_view()),
    "dispatch": lambda limit: method_decorator(limit, "dispatch")(kind(Plain)).as_view(),
    "method": lambda limit: kind(Plain, get=limit(Plain.get)).as_view(),
    "above api_view": lambda limit: limit(function_view()),
    "below api_view": function_view,
}


@pytest.mark.parametrize("place", PLACES)
def test_the_decorator_counts_by_the_authenticated_user(serve, place):
    serve(path("", PLACES[place](rate_limit("1/hour", key=lambda request: request.user.pk))))
    assert statuses(2, token="ann") == statuses(2, token="bob") == statuses(2) == [200, 429]
    refusal = send(token="ann", peer="203.0.113.9")
    assert (refusal.json()["policy"][:8], refusal["Retry-After"]) == ("1/hour /", "3600")


@pytest.mark.parametrize("key", [None, lambda request: request.user.pk])
def test_a_failed_login_counts_by_address_on_a_class(serve, key):
    serve(path("", rate_limit("2/hour", key=key)(kind(Plain)).as_view()))
    assert statuses(3, token="wrong") == [403, 403, 429]


@pytest.mark.parametrize("way", ["decorator", "throttle"])
def test_the_final_response_has_the_headers_and_settles_count(serve, way):
    def get(view, request):
        raise exceptions.ValidationError if request.query_params else exceptions.NotFound

    if way == "decorator":
        view = kind(Plain, get=rate_limit("1/hour", count=400)(get))
    else:
        view = kind(Plain, get=get, throttle_classes=[drf.Throttle("1/hour", count=400)])
    serve(path("", view.as_view()))
    sent = [send(each) for each in ("/", "/?bad=1", "/")]
    assert [(each.status_code, each["X-RateLimit-Remaining"]) for each in sent] == [
        *[(404, "1"), (400, "0"), (429, "0")]
    ]


def catch_all(error, context):
    if isinstance(error, exceptions.APIException):
        return Response({"ours": isinstance(error, RateLimited)}, error.status_code)
    return Response("failed", 500)


def test_a_catch_all_handler_gets_a_refusal_as_throttled(serve):
    def get(view, request):
        Limiter("1/hour").reserve("k", cost=2).__enter__()

    serve(
        path("", kind(Plain, get=get).as_view()),
        MIDDLEWARE=MIDDLEWARE,
        LIMITGATE={"rate": "9/hour"},
        REST_FRAMEWORK={"EXCEPTION_HANDLER": catch_all},
    )
    bind_site(None)  # As a process's first request does.
    refusal = send()
    assert (refusal.status_code, refusal.json()) == (429, {"ours": True})
    assert refusal["X-RateLimit-Limit"] == "1"


@pytest.fixture
def rates(monkeypatch):
    rates = {"anon": "1/h", "user": "2/day", "uploads": "1/min", "free": None}
    monkeypatch.setattr(drf.SimpleRateThrottle, "THROTTLE_RATES", rates)


@pytest.mark.usefixtures("rates")
def test_the_usual_throttles_read_the_usual_settings(serve):
    usual = [drf.AnonRateThrottle, drf.UserRateThrottle, drf.ScopedRateThrottle]
    scopes = {"a": None, "b": "free", "c": "uploads"}
    serve(
        *(
            path(url, kind(Plain, throttle_classes=usual, throttle_scope=scope).as_view())
            for url, scope in scopes.items()
        )
    )
    bind_site(None)
    assert 'policy="1/minute uploads"' in limitgate.metrics()
    assert [send(f"/{url}").status_code for url in "ab"] == [200, 429]
    sent = [send(f"/{url}", token="ann") for url in "ccba"]
    assert [each.status_code for each in sent] == [200, 429, 200, 429]
    assert sent[1].json() == {"detail": "Request was throttled. Expected available in 60 seconds."}
    assert [each["X-RateLimit-Limit"] for each in sent] == list("1122")


@pytest.mark.usefixtures("rates")
@pytest.mark.parametrize(
    ("extra", "second"),
    [
        ({}, 429),
        ({"REST_FRAMEWORK": {"NUM_PROXIES": 1}}, 200),
        ({"LIMITGATE": {"policies": [], "trusted_proxies": "127.0.0.1"}}, 200),
    ],
)
def test_only_a_known_proxy_names_the_client(serve, extra, second):
    serve(path("", kind(Plain, throttle_classes=[drf.AnonRateThrottle]).as_view()))
    clients = ("2001:db8::1", "203.0.113.2", "2001:db8::2")
    with override_settings(**extra):
        assert [send(x_forwarded_for=each).status_code for each in clients] == [200, second, 429]


def test_a_view_that_a_test_calls_itself_is_limited():
    view = kind(Plain, throttle_classes=[drf.Throttle("1/hour")]).as_view()
    assert [view(APIRequestFactory().get("/")).status_code for _ in "ab"] == [200, 429]


def test_a_default_throttle_serves_the_first_request_with_no_other_setting():
    project = """
import django
from django.conf import settings
settings.configure(ROOT_URLCONF="__main__", ALLOWED_HOSTS=["*"], REST_FRAMEWORK={
    "DEFAULT_THROTTLE_CLASSES": ["limitgate.drf.AnonRateThrottle"],
    "DEFAULT_THROTTLE_RATES": {"anon": "1/day"},
    "DEFAULT_AUTHENTICATION_CLASSES": [], "UNAUTHENTICATED_USER": None,
})
django.setup()
from django.test import Client
from django.urls import path
from rest_framework.views import APIView, Response
urlpatterns = [path("", type("A", (APIView,), {"get": lambda *_: Response(1)}).as_view())]
print([(r.status_code, r["X-RateLimit-Remaining"]) for r in map(Client().get, "//")])
"""
    assert python(project).endswith("[(200, '0'), (429, '0')]")


def test_views_share_a_throttle_that_has_a_name(serve):
    throttles = [drf.Throttle("1/hour", name="both")]
    serve(*(path(url, kind(Plain, throttle_classes=throttles).as_view()) for url in "ab"))
    assert [send(f"/{url}").status_code for url in "ab"] == [200, 429]


def test_a_subclass_words_its_own_refusal(serve):
    def fail(throttle):
        raise exceptions.Throttled(throttle.wait(), "Slow down.")

    own = kind(drf.AnonRateThrottle, rate="1/min", throttle_failure=fail)
    serve(path("", kind(Plain, throttle_classes=[own]).as_view()))
    first, second = send(), send()
    assert (first.status_code, second.status_code, second["X-RateLimit-Limit"]) == (200, 429, "1")
    assert second.json() == {"detail": "Slow down. Expected available in 60 seconds."}


def test_a_subclass_that_keeps_its_own_history_is_told_the_remedy():
    with pytest.raises(PolicyError, match=r"Limited\.throttle_success .* count="):
        kind(drf.UserRateThrottle, throttle_success=lambda throttle: True)
    with pytest.raises(AttributeError, match=r"Limited\.history: .* request\.rate_limit"):
        len(kind(drf.UserRateThrottle, rate="1/min")().history)


def test_a_subclass_finds_the_decision_on_the_request(serve):
    found = []

    class Own(drf.AnonRateThrottle):
        rate = "2/min"

        def allow_request(self, request, view):
            is_allowed = super().allow_request(request, view)
            found.append((request.rate_limit.allowed, request.rate_limit.remaining))
            return is_allowed

    serve(path("", kind(Plain, throttle_classes=[Own]).as_view()))
    assert (statuses(3), found) == ([200, 200, 429], [(True, 1), (True, 0), (False, 0)])


class OnlyWatching(drf.AnonRateThrottle):
    rate = "1/day"

    def allow_request(self, request, view):
        return super().allow_request(request, view) or True


@pytest.mark.parametrize("order", [1, -1])
def test_a_refusal_that_a_subclass_overrules_changes_no_other_throttle(serve, order):
    def get(view, request):
        raise exceptions.NotFound

    throttles = [OnlyWatching, kind(drf.AnonRateThrottle, rate="3/min")][::order]
    serve(path("", kind(Plain, get=get, throttle_classes=throttles).as_view()))
    sent = [send() for _ in range(5)]
    assert [each.status_code for each in sent] == [404, 404, 404, 429, 429]
    assert (sent[4]["X-RateLimit-Limit"], int(sent[4]["Retry-After"]) <= 60) == ("3", True)


@pytest.mark.parametrize("order", [1, -1])
def test_a_request_that_one_throttle_refuses_is_charged_to_no_other(serve, order):
    wide = Limiter("9/hour")
    throttles = [drf.Throttle("1/hour"), drf.Throttle(limiter=wide)][::order]
    serve(path("", kind(Plain, throttle_classes=throttles).as_view()))
    assert (statuses(3), wide.peek("127.0.0.1").remaining) == ([200, 429, 429], 8)
