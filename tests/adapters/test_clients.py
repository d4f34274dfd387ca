"""Clients and keys, through every adapter."""

from uuid import UUID

import pytest

from tests.support.adapters import PROXY, A, B

pytestmark = pytest.mark.one_store


def via_proxy(gate, *values, peer=PROXY, name="X-Forwarded-For"):
    return [gate.send(peer=peer, headers={name: value}).status for value in values]


def test_ports_in_the_forwarding_header_are_dropped(adapter):
    gate = adapter({"limit": 2}, trusted_proxies=[PROXY])
    assert via_proxy(gate, f"{A}:50001", f"{A}:50002", f"{A}:50003", B) == [200, 200, 429, 200]
    assert via_proxy(gate, "[2001:db8::1]:1", "[2001:db8::1]", "2001:db8::1") == [200, 200, 429]


def test_an_untrusted_peer_cannot_choose_its_address(adapter, logged):
    assert via_proxy(adapter(), "198.51.100.1", "198.51.100.2", B, peer=A) == [200, 429, 429]
    [record] = logged()
    assert "trusted_proxies" in record.message


def test_the_client_is_the_rightmost_untrusted_entry(adapter):
    gate = adapter(trusted_proxies=[PROXY, "10.0.0.0/8"])
    assert via_proxy(gate, f"203.0.113.21, {A}", f"203.0.113.22, {A}, 10.0.0.1,") == [200, 429]
    lines = [("X-Forwarded-For", B), ("X-Forwarded-For", A), ("X-Forwarded-For", "10.1.1.1")]
    assert gate.send(peer=PROXY, headers=lines).status == 429
    assert via_proxy(gate, "10.0.0.1, 10.0.0.2", "10.0.0.1", "10.0.0.2") == [200, 429, 200]


def test_without_a_usable_entry_the_proxy_is_counted_and_earns_no_allow(adapter):
    gate = adapter(trusted_proxies=[PROXY], allow={"ip": ["192.0.2.0/24"]})
    assert via_proxy(gate, f"{A}, unknown", f"{B}, 1.2.3", "") == [200, 429, 429]
    assert via_proxy(gate, "192.0.2.77", "192.0.2.77") == [200, 200]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("CF-Connecting-IP", [A, A, B]),
        ("Forwarded", [f"for={B}, proto=https;For={A}", f'for="{A}:80"', 'for="[2001:db8::1]:1"']),
    ],
)
def test_another_forwarding_header(adapter, name, values):
    gate = adapter(trusted_proxies=[PROXY], client_ip_header=name)
    assert via_proxy(gate, *values, name=name) == [200, 429, 200]


@pytest.mark.parametrize("peer", [None, "", "testclient"])
def test_peers_without_an_address(adapter, peer, logged):
    assert via_proxy(adapter(), A, B, peer=peer) == [200, 429]
    [record] = logged()
    assert '"unix"' in record.message
    assert via_proxy(adapter(trusted_proxies=["unix"]), A, B, A, peer=peer) == [200, 200, 429]


def test_ipv6_clients_are_counted_by_network(adapter):
    gate = adapter({"limit": 2})
    peers = ["2001:db8:1:1::1", "2001:db8:1:1::2", "2001:db8:1:ff::3%eth0", "2001:db8:2:1::1"]
    assert [gate.send(peer=peer).status for peer in peers] == [200, 200, 429, 200]


def test_ipv4_inside_ipv6_is_ipv4(adapter):
    gate = adapter()
    peers = [f"::ffff:{A}", A, f"64:ff9b::{A}", f"::ffff:{B}"]
    assert [gate.send(peer=peer).status for peer in peers] == [200, 429, 429, 200]


def test_allow_skips_every_limit_by_whole_address_or_value(adapter):
    gate = adapter(allow={"ip": [A, "2001:db8::1"], "header:X-Key": ["in"], "arg:key": ["in"]})
    assert gate.statuses("/", "/") == gate.statuses("/", "/", peer="2001:db8::1") == [200, 200]
    assert gate.statuses("/", "/", peer="2001:db8::2") == [200, 429]
    assert gate.statuses("/", "/?key=in", "/?key=in&key=out", peer=B) == [200, 200, 429]
    assert gate.send(peer=B, headers={"x-key": "in"}).status == 200


def test_deny_wins_over_allow_and_exempt(adapter):
    gate = adapter(
        allow={"ip": [A]}, deny={"ip": ["203.0.113.0/29"], "arg:key": ["bad"]}, exempt="/up"
    )
    assert gate.statuses("/", "/up") == [403, 403]
    assert gate.statuses("/?key=ok&key=bad", "/", peer=B) == [403, 200]
    assert gate.calls == 1


def test_a_request_without_its_key_is_counted_by_address(adapter):
    gate = adapter({"key": "header:X-API-Key"})
    assert [gate.send(peer=peer).status for peer in (A, B, A)] == [200, 200, 429]
    assert gate.send(headers={"X-API-Key": ""}).status == 429
    for imitation in (A, f"\xfe{A}"):
        assert gate.send(headers={"X-API-Key": imitation}).status == 200


def test_a_repeated_argument(adapter):
    gate = adapter({"key": "arg:key"})
    targets = ["/?key=a", "/?key=a&key=a", "/?key=b&key=a", "/?key=%ff", "/?k%65y=%61"]
    assert gate.statuses(*targets) == [200, 429, 400, 200, 429]


def test_a_repeated_header(adapter):
    gate = adapter({"key": "header:X-Key"})
    sent = [
        gate.send(headers=[("X-Key", value) for value in each])
        for each in (["k1"], ["k1"] * 2, ["k1", "k2"])
    ]
    assert [response.status for response in sent] == [200, 429, 400]
    assert sent[2].json()["detail"] == "header:x-key is repeated with different values"
    for one_line in ("Acme, Inc", 'OAuth key="a",token="b"'):
        assert gate.send(headers={"X-Key": one_line}).status == 200


def test_no_spelling_of_a_cookie_earns_another_counter(adapter):
    gate = adapter({"key": "cookie:id"})
    cookies = ["id=abc", "id=%61bc", 'id="\\141bc"', 'id="a\\142c"']
    assert [gate.send(headers={"Cookie": each}).status for each in cookies] == [200, 429, 200, 429]


def test_a_repeated_cookie_counts_as_absent(adapter):
    gate = adapter({"key": "cookie:id"})
    cookies = ["id=a", 'x=1; id="a"', "id=b; id=c", "id=d; id=e", "id=b"]
    assert [gate.send(headers={"Cookie": each}).status for each in cookies] == [
        200,
        429,
        200,
        429,
        200,
    ]


def test_a_key_past_the_limit_is_refused(adapter):
    response = adapter({"key": "arg:key"}).send("/?key=" + "k" * 16_385)
    assert (response.status, response.json()["detail"]) == (
        400,
        "the rate limit key is longer than 16384 bytes",
    )


def test_combined_path_and_global_keys(adapter):
    gate = adapter({"key": ["ip", "path"]})
    assert gate.statuses("/a", "/b", "/A/", "/x/../%61;v=1") == [200, 200, 429, 429]
    assert gate.send("/a", peer=B).status == 200
    assert not gate.limiter.peek((A, "/B/"))
    everyone = adapter({"key": "global"})
    assert [everyone.send(peer=peer).status for peer in (A, B)] == [200, 429]
    assert not everyone.limiter.peek("anyone")


@pytest.mark.needs("matching")
def test_a_manual_policy_matches_no_request(adapter):
    assert adapter({"key": "manual"}).statuses("/", "/") == [200, 200]


def test_callables_see_the_same_request_at_every_adapter(adapter):
    seen = []

    def key(request):
        seen.append((request.method, request.path, request.host, request.ip))
        seen.append(
            (request.header("X-A"), request.header("none"), request.arg("q"), request.cookie("c"))
        )
        return request.arg("user")

    gate = adapter({"key": key, "limit": 5, "cost": lambda request: 2}, trusted_proxies=[PROXY])
    headers = {"Host": "API.example.:8080", "X-A": "1", "Cookie": "c=2", "X-Forwarded-For": A}
    response = gate.send("/caf%C3%A9?q=a+%C3%A9&user=7", "PUT", PROXY, headers)
    assert seen == [("PUT", "/café", "api.example", A), ("1", None, "a é", "2")]
    assert response["X-RateLimit-Remaining"] == "3"
    assert gate.limiter.peek(7).remaining == 3


def test_a_key_beyond_ascii_is_the_same_in_a_request_and_in_code(adapter):
    sent = "clé-日本".encode().decode("latin-1")
    for key, headers in {"header:k": {"K": sent}, "cookie:k": {"Cookie": f"k={sent}"}}.items():
        gate = adapter({"key": key, "name": key[:6]})
        assert gate.send(headers=headers).status == 200
        assert not gate.limiter.peek("clé-日本")


def test_no_spelling_of_an_authorization_scheme_earns_another_counter(adapter):
    gate = adapter({"key": "header:Authorization"}, deny={"header:Authorization": "bearer bad"})
    sent = ["Bearer t", "bearer t", "Bearer  t", "BEARER\tt", "Bearer T", "Bearer  bad"]
    statuses = [gate.send(headers={"Authorization": each}).status for each in sent]
    assert statuses == [200, 429, 429, 429, 200, 403]
    assert not gate.limiter.peek("bearer t")


def test_cloudfronts_addresses_end_in_a_port(adapter):
    name = "CloudFront-Viewer-Address"
    gate = adapter(trusted_proxies=[PROXY], client_ip_header=name, ipv6_prefix=128)
    sent = ["2001:db8:1:0:1:2:3:4:46532", "2001:db8::1:443", f"{A}:80"]
    assert via_proxy(gate, *sent, name=name) == [200] * 3
    peers = ["2001:db8:1:0:1:2:3:4", "2001:db8::1", A, PROXY]
    assert [gate.send(peer=peer).status for peer in peers] == [429, 429, 429, 200]


@pytest.mark.parametrize(
    "value",
    [
        f'host="a;for={B}";for={A}',
        f'for={A};host="a,for={B}"',
        f'for={A};host="a\\",for={B};x=\\""',
        f'for={B};host=", for={A};host="a"',
        f'for="{B}, for={A}',
    ],
)
def test_quoted_text_in_forwarded_names_no_client(adapter, value):
    gate = adapter(trusted_proxies=[PROXY], client_ip_header="Forwarded")
    assert via_proxy(gate, value, name="Forwarded") == [200]
    assert [gate.send(peer=peer).status for peer in (A, B)] == [429, 200]


def test_the_first_tier_that_lists_a_client_is_its_tier(adapter):
    members = {"a": {"arg:k": "1"}, "b": {"ip": "203.0.113.0/24"}, "c": {"ip": A, "arg:k": [1, 2]}}
    gate = adapter(
        {"tiers": {"a": {"limit": 7}, "b": {"limit": 8}, "c": {"limit": 9}}}, tiers=members
    )
    sent = [gate.send("/?k=1"), gate.send("/?k=2"), gate.send("/?k=2", peer="198.51.100.1")]
    assert [each["X-RateLimit-Limit"] for each in sent] == ["7", "8", "9"]


@pytest.mark.needs("matching")
@pytest.mark.parametrize(
    "spellings",
    [
        "acme ACME %61cme acme;v=1 acme.json acme%20 %2561cme x/../../o/acme",
        "7 007 +7 7.0 0_7 %D9%A7",
        f"{UUID(int=255)} {UUID(int=255).hex} urn:uuid:{UUID(int=255)} %7B{UUID(int=255)}%7D",
    ],
)
def test_no_spelling_of_a_parameter_earns_another_counter(adapter, spellings):
    gate = adapter({"path": ["/o/{org}/export", "/v2/o/{org}"], "key": "param:org"})
    first, *others = spellings.split()
    assert gate.statuses(f"/v2/o/{first}", "/v2/o/other", peer=B) == [200, 200]
    assert gate.statuses(*(f"/o/{each}/export" for each in others)) == [429] * len(others)
    assert not gate.limiter.peek(first.upper())


@pytest.mark.needs("matching")
def test_a_path_that_holds_two_values_of_a_parameter_is_refused(adapter):
    response = adapter({"path": "/o/{org}", "key": "param:org"}).send("/o/a/../b")
    assert (response.status, "param:org" in response.json()["detail"]) == (400, True)


def test_host_and_method_keys(adapter):
    gate = adapter({"key": ["host", "method"]})
    sent = [("a.test", "GET"), ("A.test.:80", "HEAD"), ("a.test", "PUT"), ("b.test", "GET")]
    statuses = [gate.send("/", method, headers={"Host": host}).status for host, method in sent]
    assert statuses == [200, 429, 200, 200]
    assert not gate.limiter.peek(("B.test", "get"))


@pytest.mark.needs("app")
@pytest.mark.parametrize(
    ("peer", "headers", "said"),
    [(PROXY, {}, "carried no x-forwarded-for"), (A, {"X-Forwarded-For": B}, "was ignored")],
)
def test_a_proxy_that_hides_its_clients_is_logged_once(adapter, caplog, peer, headers, said):
    gate = adapter({}, trusted_proxies=PROXY)
    assert gate.statuses("/", "/", "/", peer=peer, headers=headers) == [200, 429, 429]
    assert caplog.text.count(said) == 1


def test_a_client_that_the_server_has_named_is_not_taken_for_a_proxy(middleware, logged):
    app = middleware(limit=1)
    assert app.statuses("/", "/", peer=A, headers={"X-Forwarded-For": f"{B}, {A}"}) == [200, 429]
    assert not logged()
