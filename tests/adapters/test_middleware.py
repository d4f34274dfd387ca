"""What the two middlewares add to an adapter: the short form and the callbacks."""

from datetime import timedelta

import pytest
from starlette.responses import PlainTextResponse
from werkzeug import Response

from limitgate import Limiter, PolicyError
from tests.support.adapters import AsgiAdapter, B


def test_the_short_form(middleware):
    gate = middleware(limit=1, clock=lambda: 1000)
    first, second = gate.send(), gate.send()
    assert (first.status, second.status, second.body) == (200, 429, b"Too Many Requests")
    for response in (first, second):
        figures = [response[f"X-RateLimit-{name}"] for name in ("Limit", "Remaining", "Reset")]
        assert figures == ["1", "0", "1060"]
    assert second["Retry-After"] == "60"
    assert (gate.calls, gate.decision.policy, gate.decision.remaining) == (1, "1/minute", 0)


@pytest.mark.parametrize(
    "options",
    [{}, {"limit": 0, "window": 0}, {"limit": -1, "window": "-5s"}, {"window": timedelta(0)}],
)
def test_the_short_form_defaults_to_60_a_minute(middleware, options):
    response = middleware(clock=lambda: 1000, **options).send()
    assert (response["X-RateLimit-Limit"], response["X-RateLimit-Reset"]) == ("60", "1060")


def test_a_key_function(middleware):
    gate = middleware(limit=1, key=lambda request: request.header("X-User"))
    assert [gate.send(headers={"X-User": user}).status for user in "aba"] == [200, 200, 429]
    assert [gate.send(peer=B).status for _ in range(2)] == [200, 429]


def test_short_forms_on_two_paths_are_apart_on_one_store(middleware):
    first, second = (middleware(limit=1, path=path, store="shm://one") for path in ("/a", "/b"))
    assert first.statuses("/a") + second.statuses("/b", "/b") == [200, 200, 429]


def test_short_forms_with_two_keys_are_apart_on_one_store(middleware):
    by_key, by_address = (
        middleware(limit=1, key=key, store="shm://one") for key in ("arg:k", "ip")
    )
    assert by_key.statuses("/?k=203.0.113.7", peer=B) + by_address.statuses("/") == [200, 200]


def test_skip(middleware):
    gate = middleware(limit=1, skip=lambda request: request.arg("free"))
    assert gate.statuses("/", "/?free=1", "/") == [200, 200, 429]


def test_on_limited_answers_in_its_own_words_with_the_standard_headers(middleware):
    kind = PlainTextResponse if middleware is AsgiAdapter else Response

    def on_limited(request, decision):
        return None if request.path == "/plain" else kind(f"{request.ip} {decision.policy}", 503)

    gate = middleware(limit=1, on_limited=on_limited, clock=lambda: 1000)
    gate.send()
    response = gate.send()
    assert (response.status, response.body) == (503, b"203.0.113.7 1/minute")
    assert (response["Retry-After"], response["X-RateLimit-Remaining"]) == ("60", "0")
    assert int(response["Content-Length"]) == len(response.body)
    assert gate.send("/plain").status == 429


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"limiter": Limiter("1/hour", store="memory://"), "limit": 5},
            "limit cannot be given beside",
        ),
        ({"limiter": "5/minute"}, "pass a Limiter"),
        ({"windw": 5}, "windw: unknown field"),
        ({"limt": 100}, 'limt: .*did you mean "limit"'),
        ({"window": "soon"}, 'window: "soon" is not a duration'),
    ],
)
def test_bad_arguments_are_named(middleware, options, message):
    with pytest.raises(PolicyError, match=message):
        middleware(**options)


@pytest.mark.parametrize("key", ["header:X-Key", lambda request: request.header("x-key")])
def test_an_error_report_finds_no_key_in_what_the_middleware_hands_on(middleware, key):
    adapter, shown = middleware(limit=5, key=key), []
    app = adapter.middleware.app

    def reporting(raw, *arguments):
        ours = [value for name, value in raw.items() if name.startswith(("limitgate", "state"))]
        shown.append(repr([ours, arguments]))
        return app(raw, *arguments)

    adapter.middleware.app = reporting
    assert adapter.send(headers={"X-Key": "s3cret"}).status == 200
    assert "remaining=4" in shown[0]
    assert "s3cret" not in shown[0]
