"""Paths, methods, hosts and conditions, through every adapter."""

import pytest
from django import VERSION as DJANGO

from tests.support.adapters import PROXY, A, B

pytestmark = pytest.mark.one_store


@pytest.mark.parametrize(
    "target",
    [
        *["/api/login", "/api/login/", "/api/login?x=1", "/api/login/2", "/api/login;v=1"],
        *["//api//login", "/API/Login", "/api/%6cogin", "/api%2flogin", "/x/../api/./login"],
        *["/x/%2e%2e/api/login", "/api/login/../x", "/api;v=1/login", "/x/..;/api/login"],
        *["/api%5clogin", "/x//../api/login", "/a%2fb/../api/login", "/a%2fb/%2e%2e/api/login"],
    ],
)
@pytest.mark.needs("matching")
def test_no_spelling_of_a_path_escapes_its_limit(adapter, target):
    assert adapter({"path": "/api/login"}).statuses("/api/login", target) == [200, 429]


@pytest.mark.parametrize("target", ["/api/login-help", "/api", "/x/api/login", "/?/api/login"])
@pytest.mark.needs("matching")
def test_a_prefix_ends_at_a_segment(adapter, target):
    assert adapter({"path": "/api/login"}).statuses("/api/login", target) == [200, 200]


@pytest.mark.needs("matching")
def test_a_path_with_two_readings_meets_both_limits(adapter):
    gate = adapter({"path": "/a"}, {"path": ["/b", "/café"]})
    assert gate.statuses("/a/../b", "/a", "/CAF%C3%89") == [200, 429, 429]


@pytest.mark.needs("matching")
def test_get_covers_head_and_its_refusal_has_no_body(adapter):
    gate = adapter({"path": "/report", "methods": ["GET"]})
    assert gate.send("/report").status == 200
    assert (refusal := gate.send("/report", "HEAD")).status == 429
    assert refusal.body == b""
    assert gate.send("/report", "POST").status == 200


@pytest.mark.needs("matching")
def test_hosts_ignore_case_port_and_a_trailing_dot(adapter):
    gate = adapter({"host": ["API.example", "[::1]"]})
    hosts = ["api.example", "Api.Example.:8443", "[::1]:80", "www.example"]
    assert [gate.send(headers={"Host": host}).status for host in hosts] == [200, 429, 429, 200]


@pytest.mark.parametrize(
    ("target", "status"),
    [
        *[("/health", 200), ("/health/db?x=%2e", 200), ("/healthz", 429), ("/Health", 429)],
        *[("/health/%2e%2e/x", 429), ("/health/..;/x", 429), ("/health//x", 429)],
        *[("/health/%252e", 429), ("/health/%5c", 429)],
    ],
)
def test_an_exemption_needs_the_exact_path(adapter, target, status):
    assert adapter(exempt=["/health"]).statuses("/x", target) == [200, status]


@pytest.mark.needs("matching", "app")
@pytest.mark.parametrize("root", ["/api", "/api/", "/"])
def test_paths_are_relative_to_the_root_of_the_app(adapter, root):
    sent = adapter({"path": "/tokens"}).statuses(
        "/tokens", "/x", "/tokens", "/x/../tokens", root=root
    )
    assert [status == 429 for status in sent] == [False, False, True, True]


ASGI_DJANGO = ("DjangoAsync", "Ninja")


@pytest.mark.needs("app")
@pytest.mark.parametrize("root", ["/api", "/api/", "/"])
def test_an_exemption_is_relative_to_the_root_of_the_app(adapter, root):
    gate = adapter(exempt=["/health"])
    assert gate.statuses("/x", "/x") == [200, 429]
    # Django has no route for the path that gunicorn leaves after a root with a final slash.
    expected = (200, 404)
    if root.endswith("/") and type(gate).__name__.startswith(ASGI_DJANGO) and DJANGO >= (6, 1):
        expected = (429,)  # It leaves "//health", which is neither its route nor exempt.
    assert gate.send("/health", root=root).status in expected


def limited(gate, *targets, **request):
    """For a limit of 0, whether it applies to each request."""
    return [status == 429 for status in gate.statuses(*targets, **request)]


@pytest.mark.needs("matching")
@pytest.mark.parametrize(
    ("path", "covered", "spared"),
    [
        ("/orgs/{org}/export", "/orgs/a/export /ORGS/a/export/csv", "/orgs/a /orgs/a/b/export"),
        ("/orgs/{org}/export", "/orgs/a%2Fb/export /orgs//a/./export", "/orgs/export /orgs/"),
        ("/static/*.css", "/static/a.css /static/.CSS /static/a.css/b", "/static/a/b.css /static"),
        ("/v*-*/x", "/v1-beta/x /v-/x", "/v1/x /w1-beta/x"),
        ("/login", "/login.json /login.a.b/ /login%0A /login.a%2Fb", "/login.d/x /logins.json"),
        ("/v1.0/*-csv", "/v1.0/a-csv.gz", "/v1.0.1/a-csv /v1/a-csv"),
        ("/a%2Ab/%7Bc%7D", "/a*b/{c}", "/axb/{c} /a*b/c"),
    ],
)
def test_path_patterns(adapter, path, covered, spared):
    gate = adapter({"path": path, "limit": 0})
    assert all(limited(gate, *covered.split()))
    assert not any(limited(gate, *spared.split()))


@pytest.mark.needs("matching")
def test_overlapping_patterns_all_apply(adapter):
    paths = ["/a/b/c", "/a/{x}/c", "/*/b", "/a/b*", "/a/c"]
    gate = adapter(*({"path": path} for path in paths))
    assert gate.send("/a/b/c").status == 200
    assert [gate.limiter.peek(A, f"p{n}").remaining for n in range(5)] == [0, 0, 0, 0, 1]


@pytest.mark.needs("matching")
def test_host_patterns(adapter):
    gate = adapter({"host": ["*.example.com", "api-*.test"], "path": "/x", "limit": 0})
    hosts = ["a.example.com", "A.b.Example.com.:1", "api-2.test", "example.com", "aexample.com"]
    assert [gate.send("/x", headers={"Host": h}).status for h in hosts] == [429] * 3 + [200] * 2
    assert gate.send("/y", headers={"Host": hosts[0]}).status == 200


def test_an_exemption_may_be_a_pattern_and_covers_no_other_spelling(adapter):
    gate = adapter({"limit": 0}, exempt=["/static/*.css", "/orgs/{org}/ping", "/health"])
    assert not any(limited(gate, "/static/a.css", "/orgs/a/ping", "/health/a%2Fb"))
    others = "/static/a.CSS /static/a.js /orgs//ping /orgs/a%2Fping /orgs/./ping /health.json"
    assert all(limited(gate, *others.split(), "/health%2Fx"))


@pytest.mark.needs("matching")
def test_when_needs_every_source_in_any_case_and_any_of_its_lines(adapter):
    gate = adapter({"when": {"header:User-Agent": ["*bot*", "curl/*"], "ip": A}, "limit": 0})

    def status(*agents, peer=A):
        return gate.send(peer=peer, headers=[("User-Agent", each) for each in agents]).status

    assert [status("GPTBot/1"), status("CURL/8"), status("Firefox", "curl/8")] == [429] * 3
    assert [status("Firefox"), status("a curl/8"), status(), status("bot", peer=B)] == [200] * 4


@pytest.mark.needs("matching")
@pytest.mark.parametrize(
    ("tests", "hit", "miss"),
    [
        ({"arg:format": "csv"}, {"target": "/?f%6Frmat=CSV"}, {"target": "/?format=csvx"}),
        ({"arg:q": "*"}, {"target": "/?q=&q=1"}, {"target": "/?q="}),
        ({"arg:q": r"a\*"}, {"target": "/?q=a*"}, {"target": "/?q=ab"}),
        ({"cookie:a": 1}, {"headers": {"Cookie": "a=2; a=1"}}, {"headers": {"Cookie": "ba=1"}}),
        ({"method": "GET"}, {"method": "HEAD"}, {"method": "PUT"}),
        ({"path": "/o/*/x"}, {"target": "/o//1/x"}, {"target": "/o/1"}),
        ({"param:id": ["7", "t-*"]}, {"target": "/o/007"}, {"target": "/o/70"}),
        ({"host": "*.test"}, {}, {"headers": {"Host": "example.org"}}),
    ],
)
def test_when_reads_any_source(adapter, tests, hit, miss):
    gate = adapter(
        {"when": tests, "limit": 0} | ({"path": "/o/{id}"} if "param:id" in tests else {})
    )
    assert [gate.send(**hit).status, gate.send(**miss).status] == [429, 200]


@pytest.mark.needs("matching")
def test_unless_needs_one_source_and_is_as_strict_as_an_exemption(adapter):
    unless = {"header:X-Key": "in-*", "path": "/up", "ip": [B, PROXY], "cookie:k": "in"}
    gate = adapter({"unless": unless, "limit": 0}, trusted_proxies=PROXY)
    spared = [{"headers": {"X-Key": "in-1"}}, {"target": "/up/db"}, {"peer": B}]
    assert [gate.send(**each).status for each in spared] == [200] * 3
    counted = [{"headers": {"X-Key": "IN-1"}}, {"headers": [("X-Key", "in-1"), ("X-Key", "x")]}]
    counted += [{"target": each} for each in ("/UP", "/up/../x", "/up.json", "/up%2Fx")]
    counted += [{"peer": PROXY}, {"headers": {"Cookie": "k=x; k=in"}}]
    assert [gate.send(**each).status for each in counted] == [429] * 8


@pytest.mark.needs("matching")
def test_no_other_spelling_of_a_parameter_is_excepted(adapter):
    gate = adapter({"path": "/o/{org}", "unless": {"param:org": "Own"}, "limit": 0})
    assert gate.statuses("/o/Own", "/o/Own/x") == [200, 200]
    assert all(limited(gate, "/o/own", "/o/Own.json", "/o/Own;x", "/o/Own%2Fx", "/o/Own/../b"))


@pytest.mark.needs("matching")
def test_a_policy_replaces_another_only_where_it_surely_applies(adapter):
    export = {"path": "/api/{org}/export", "methods": "GET", "limit": 99, "replaces": "P0"}
    gate = adapter({"path": "/api", "limit": 0}, export)
    assert gate.send("/api/a/export")["X-RateLimit-Remaining"] == "98"
    assert all(limited(gate, "/api/a", "/api/a/Export", "/api/a/export.json", "/api/a%2Fexport"))
    assert all(limited(gate, "/api/a/export/../x", "/api/a/export;v=1", "/api/a//export"))
    assert gate.send("/api/a/export", "POST").status == 429


@pytest.mark.needs("matching")
def test_a_replaced_policy_still_replaces_others(adapter):
    service = {"path": "/a", "limit": 0, "replaces": "p0"}
    gate = adapter({"limit": 0}, service, {"path": "/a/b", "replaces": "p1"})
    assert gate.statuses("/a/b", "/a", "/") == [200, 429, 429]


@pytest.mark.needs("matching")
def test_a_shadow_policy_lifts_no_limit(adapter):
    assert adapter({"limit": 0}, {"mode": "shadow", "replaces": "p0"}).send().status == 429


@pytest.mark.needs("route")
def test_a_route_limit_takes_conditions(adapter_class, new_store):
    tests = {"when": {"arg:a": "1"}, "unless": {"ip": B}}
    gate = adapter_class(adapter_class.limit("0/minute", **tests, **new_store(fake_clock=False)))
    assert gate.statuses("/?a=1", "/?a=2") + gate.statuses("/?a=1", peer=B) == [429, 200, 200]


@pytest.mark.needs("matching")
def test_a_path_that_is_both_ambiguous_and_huge_is_refused(adapter):
    odd = "/a//" + "x" * 4092
    assert adapter({"path": "/a"}).statuses(odd, odd + "x", "/a/" + "x" * 9000) == [200, 400, 429]
    assert adapter({"path": "/a", "mode": "shadow"}, {}).statuses(odd + "x", odd) == [200, 429]
