"""Counting and responses, through every adapter."""

import json

import http_sf
import pytest

from limitgate import Limiter
from tests.support.adapters import A, B

FIGURES = ("X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset")


def test_a_refusal_is_a_json_429_and_the_app_is_not_called(adapter, clock):
    gate = adapter({"name": "login", "limit": 2})
    reset, seen = str(int(clock.now) + 60), []
    for _ in range(3):
        response = gate.send()
        seen.append((response.status, *(response[name] for name in FIGURES)))
        clock.advance(10)
    assert seen == [(200, "2", "1", reset), (200, "2", "0", reset), (429, "2", "0", reset)]
    assert response.json() == {"error": "Too Many Requests", "policy": "login", "retry_after": 40}
    assert (response["Retry-After"], response["Cache-Control"]) == ("40", "no-store")
    assert response["Content-Type"] == "application/json"
    assert int(response["Content-Length"]) == len(response.body)
    assert gate.calls == 2
    assert gate.send(peer=B).status == 200


def test_times_are_rounded_up(adapter, clock):
    gate, start = adapter({"window": 10}), clock.now
    clock.advance(0.2)
    assert gate.send()["X-RateLimit-Reset"] == str(int(start) + 11)
    for moment, wait in [(0.6, "10"), (10.1, "1")]:
        clock.now = start + moment
        assert gate.send()["Retry-After"] == wait
    clock.now = start + 10.6
    assert gate.send().status == 200


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.needs("matching")
def test_every_matching_policy_applies_all_or_nothing(adapter, order):
    gate = adapter(*[{"path": "/api", "limit": 6}, {"path": "/api/export", "limit": 2}][::order])
    assert gate.statuses(*["/api/export"] * 4) == [200, 200, 429, 429]
    assert gate.statuses(*["/api/items"] * 5) == [200, 200, 200, 200, 429]


def test_a_refusal_names_the_longest_wait(adapter):
    gate = adapter({"name": "short", "window": 10}, {"name": "long"}, {"name": "long too"})
    gate.send()
    assert gate.send().json()["policy"] == "long"


@pytest.mark.needs("matching")
def test_equal_policies_on_two_paths_are_apart(adapter):
    assert adapter({"path": "/a"}, {"path": "/b"}).statuses("/a", "/b", "/a") == [200, 200, 429]


@pytest.mark.needs("matching")
def test_an_uncounted_response_has_no_figures(adapter):
    assert FIGURES[0] not in adapter({"path": "/a"}).send("/b")


def test_code_reaches_the_counter_of_a_client(adapter):
    gate = adapter({"limit": 2})
    for peer, key in [(A, A), ("2001:db8:1:1::1", "2001:DB8:1:2::9"), (B, f"::ffff:{B}")]:
        gate.send(peer=peer)
        assert gate.limiter.peek(key).remaining == 1


def test_a_policy_name_stays_text(adapter):
    gate = adapter({"name": 'é "x" \\ %d'}, headers=["ietf"])
    gate.send()
    response = gate.send()
    assert response.json()["policy"] == 'é "x" \\ %d'
    assert http_sf.parse(response["RateLimit"].encode(), tltype="list")[0][0] == '%C3%A9 "x" \\ %d'


@pytest.mark.parametrize(
    ("dialect", "expected"),
    [
        ("ietf", {"ratelimit": '"api";r=18;t=50;a=18;w=50', "ratelimit-policy": '"api";q=20;w=60'}),
        (
            "draft-7",
            {"ratelimit": "limit=20, remaining=18, reset=50", "ratelimit-policy": "20;w=60"},
        ),
        (
            "draft-6",
            {"ratelimit-limit": "20", "ratelimit-remaining": "18", "ratelimit-reset": "50"}
            | {"ratelimit-policy": "20;w=60"},
        ),
        ([], {}),
    ],
)
def test_header_dialects(adapter, clock, dialect, expected):
    gate = adapter({"name": "api", "limit": 20}, headers=dialect)
    gate.send()
    clock.advance(10)
    found = {name.lower(): value for name, value in gate.send().lines if "ratel" in name.lower()}
    assert found == expected


def test_the_ietf_fields_parse_as_structured_lists(adapter):
    response = adapter({"name": "api", "limit": 20}, headers=["x-ratelimit", "ietf"]).send()
    state, policy = (
        http_sf.parse(response[name].encode(), tltype="list")
        for name in ("RateLimit", "RateLimit-Policy")
    )
    assert state == [("api", {"r": 19, "t": 60, "a": 19, "w": 60})]
    assert policy == [("api", {"q": 20, "w": 60})]
    assert response["X-RateLimit-Remaining"] == "19"


@pytest.mark.parametrize(
    ("fields", "quota", "window"),
    [
        ({"algorithm": "leaky-bucket", "limit": 600}, 600, 60),
        ({"algorithm": "token-bucket", "limit": 10, "window": 1, "burst": 100}, 10, 1),
        ({"limit": 5, "window": "500ms"}, 10, 1),
        ({"limit": 10**12, "window": "3650d"}, 10**12, 315_360_000),
        ({"limit": 0}, 0, 60),
    ],
)
@pytest.mark.one_store
def test_the_stated_quota_is_the_rate_that_a_client_can_keep_up(adapter, fields, quota, window):
    response = adapter(fields, headers="ietf").send()
    assert response["RateLimit-Policy"] == f'"p0";q={quota};w={window}'
    response = adapter(fields, headers=["draft-6", "draft-7"]).send()
    assert response["RateLimit-Policy"] == f"{quota};w={window}"
    assert response["RateLimit-Limit"] == str(quota)
    assert response["RateLimit"].startswith(f"limit={quota},")


@pytest.mark.parametrize(("left", "kept"), [(0, ['"a";r=50', '"b";r=0']), (40, None)])
def test_every_line_of_an_apps_own_figures_is_weighed(middleware, left, kept):
    own = f'RateLimit="a";r=50|RateLimit="b";r={left}'
    response = middleware(limit=10, headers="ietf").send(headers={"X-Want-Header": own})
    assert response.all("RateLimit") == (kept or ['"10/minute";r=9;t=60;a=9;w=60'])


def test_a_slot_is_said_to_come_back_within_a_second(middleware):
    response = middleware(limit=1, algorithm="concurrency", name="a", headers="ietf").send()
    assert response["RateLimit"] == '"a";r=0;t=1;a=0;w=1'


def test_retry_after_is_sent_with_no_dialect(adapter):
    gate = adapter(headers=[])
    gate.send()
    assert gate.send()["Retry-After"] == "60"


@pytest.mark.parametrize(("theirs", "limit"), [("3", "50"), ("40", "10"), ("soon", "10")])
@pytest.mark.needs("response")
def test_of_two_sets_of_figures_the_stricter_stays(adapter, theirs, limit):
    own = f"x-ratelimit-limit=50|X-RATELIMIT-REMAINING={theirs}|X-RateLimit-Reset=5"
    response = adapter({"limit": 10}).send(headers={"X-Want-Header": own})
    assert response["X-RateLimit-Limit"] == limit
    assert [len(response.all(name)) for name in FIGURES] == [1, 1, 1]


ORIGIN = {"Origin": "https://app.example"}
PREFLIGHT = ORIGIN | {
    "Access-Control-Request-Method": "POST",
    "Access-Control-Request-Headers": "x-k",
}


@pytest.mark.needs("response")
def test_preflights_are_free_and_a_page_can_read_the_refusal(adapter):
    gate = adapter({"limit": 2}, cors_origins=["https://App.example/"])
    answered = PREFLIGHT | {"X-Want-Header": "Access-Control-Allow-Methods=POST"}
    pairs = [
        (gate.send(method="OPTIONS", headers=answered), gate.send(method="POST", headers=ORIGIN))
        for _ in range(3)
    ]
    assert [(a.status, b.status) for a, b in pairs] == [(200, 200), (200, 200), (204, 429)]
    preflight, refusal = pairs[2]
    assert preflight["Access-Control-Allow-Methods"] == "POST"
    assert preflight["Access-Control-Allow-Headers"] == "x-k"
    assert refusal["Access-Control-Allow-Origin"] == ORIGIN["Origin"]
    assert "Retry-After" in refusal["Access-Control-Expose-Headers"]
    assert gate.calls == 4


def test_a_forged_preflight_is_counted(adapter):
    gate = adapter({"limit": 2}, cors_origins=["https://other.example"])
    assert gate.statuses("/", "/", "/", method="OPTIONS", headers=PREFLIGHT) == [200, 200, 429]
    assert "Access-Control-Allow-Origin" not in gate.send(headers=ORIGIN)


def test_any_origin_gets_no_credentials(adapter):
    gate = adapter(cors_origins="*")
    gate.send()
    refusal = gate.send(headers=ORIGIN)
    assert refusal["Access-Control-Allow-Origin"] == "*"
    assert "Access-Control-Allow-Credentials" not in refusal


@pytest.mark.parametrize(
    ("change", "limit", "remaining", "reset"),
    [({"limit": 20}, 20, 17, 60), ({"window": 120}, 10, 7, 120), ({"burst": 5}, 15, 12, 60)],
)
def test_a_reload_reaches_a_returning_client(
    open_on, new_store, clock, tmp_path, change, limit, remaining, reset
):
    file, policy = tmp_path / "limits.json", {"name": "p", "limit": 10, "window": 60}
    file.write_text(json.dumps({"policies": [policy]}))
    gate = open_on(Limiter.from_file(file, **new_store()))
    assert gate.statuses("/", "/") == [200, 200]
    file.write_text(json.dumps({"policies": [policy | change]}))
    gate.limiter.reload()
    response = gate.send()
    assert [int(response[name]) for name in FIGURES] == [limit, remaining, clock.now + reset]
