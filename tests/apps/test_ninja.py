import itertools

import pytest
from django.test import Client
from django.urls import path
from ninja import NinjaAPI
from ninja.errors import HttpError
from ninja.testing import TestClient

from limitgate import Limiter, PolicyError, ninja
from limitgate.django import rate_limit
from limitgate.django.site import bind_site
from tests.support.framework_adapters import MIDDLEWARE

pytestmark = pytest.mark.filterwarnings("ignore:Returning tuple")

_numbers = itertools.count()


def new_api(**options):
    def auth(request):
        return request.headers.get("Token")

    return NinjaAPI(urls_namespace=f"test-{next(_numbers)}", auth=auth, **options)


def send(target="/", method="GET", token="ann"):
    return Client().generic(method, target, headers={"Token": token})


def statuses(count, *request, **options):
    return [send(*request, **options).status_code for _ in range(count)]


def answer(request, status: int = 200):
    if status == 404:
        raise HttpError(404, "absent")
    return {"a": 1} if status == 200 else (status, {"a": 1})


async def async_answer(request, status: int = 200):
    return answer(request, status)


@pytest.fixture(params=["decorator", "throttle"])
def add(request):
    """Adds an operation with a limit."""

    def add_operation(api, view, rate, method="GET", **options):
        declared = {"response": {200: dict, 401: dict}}
        if request.param == "decorator":
            view = rate_limit(rate, **options)(view)
        else:
            declared["throttle"] = ninja.Throttle(rate, **options)
        api.api_operation([method], "/", **declared)(view)

    return add_operation


@pytest.mark.parametrize("view", [answer, async_answer])
def test_dicts_tuples_and_errors_have_the_headers_and_settle_count(serve, add, view):
    add(api := new_api(), view, "1/hour", count=401)
    serve(path("", api.urls))
    sent = [send(f"/?status={status}") for status in (200, 404, 401, 200)]
    assert [(each.status_code, each["X-RateLimit-Remaining"]) for each in sent] == [
        *[(200, "1"), (404, "1"), (401, "0"), (429, "0")]
    ]
    assert sent[-1]["Retry-After"] == "3600"


@pytest.mark.parametrize("view", [answer, async_answer])
def test_the_key_is_what_authentication_found(serve, add, view):
    add(api := new_api(), view, "1/hour", key=lambda request: request.auth)
    serve(path("", api.urls))
    assert statuses(2, token="ann") == statuses(2, token="bob") == [200, 429]


def test_the_operations_of_one_path_are_apart_and_can_be_reset_unserved(serve, add):
    add(api := new_api(), answer, "1/hour", store="shm://one")
    add(api, async_answer, "1/hour", "POST", store="shm://one")
    serve(site := path("", api.urls))
    assert statuses(2) == statuses(2, "/", "POST") == [200, 429]

    (idle := new_api()).get("/", throttle=(limit := ninja.Throttle("1/hour", store="shm://one")))(
        answer
    )
    serve(path("", idle.urls))
    limit.reset("127.0.0.1")
    serve(site)
    assert [send().status_code, send("/", "POST").status_code] == [200, 429]


@pytest.mark.parametrize("view", [answer, async_answer])
def test_the_usual_throttles_cover_a_whole_api(serve, view):
    api = new_api(throttle=[ninja.AnonRateThrottle("1/h"), ninja.AuthRateThrottle("2/m")])
    api.get("/a")(view)
    api.get("/b")(view)
    api.get("/open", auth=None)(view)
    serve(path("", api.urls))
    sent = [send(each) for each in ("/a", "/b", "/a")]
    assert [each.status_code for each in sent] == [200, 200, 429]
    assert (sent[2].json(), sent[2]["Retry-After"]) == ({"detail": "Too many requests."}, "60")
    assert statuses(1, "/a", token="bob") + statuses(2, "/open") == [200, 200, 429]


def test_a_refusal_in_a_view_passes_a_catch_all_handler(serve):
    api = new_api()
    api.add_exception_handler(
        Exception, lambda request, error: api.create_response(request, 1, status=500)
    )
    api.get("/")(lambda request: Limiter("1/hour").reserve("k", cost=2).__enter__())
    serve(path("", api.urls), MIDDLEWARE=MIDDLEWARE, LIMITGATE={"rate": "9/hour"})
    bind_site(None)  # As a process's first request does.
    assert send().json()["policy"] == "1/hour"


def test_ninjas_test_client_is_limited(serve, add):
    serve()
    add(api := NinjaAPI(urls_namespace=f"test-{next(_numbers)}"), answer, "1/hour")
    client = TestClient(api)
    assert [client.get("/").status_code for _ in "ab"] == [200, 429]


@pytest.mark.parametrize("view", [answer, async_answer])
def test_a_subclass_hears_of_each_refusal(serve, view):
    heard = []

    class Logged(ninja.AuthRateThrottle):
        def throttle_failure(self):
            heard.append(self.rate)

    api = new_api(throttle=Logged("1/h"))
    api.get("/")(view)
    serve(path("", api.urls))
    assert (statuses(3), heard) == ([200, 429, 429], ["1/h"] * 2)


def test_a_subclass_that_keeps_its_own_history_is_told_the_remedy():
    with pytest.raises(PolicyError, match=r"Own\.throttle_success .* count="):
        type("Own", (ninja.AuthRateThrottle,), {"throttle_success": lambda throttle: True})
