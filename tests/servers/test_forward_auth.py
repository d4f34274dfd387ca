"""The shipped configurations, on real proxies."""

import contextlib

import pytest
from websockets.sync.client import connect

from tests.support.gates import Gate, cli, write_policies
from tests.support.nginx import nginx
from tests.support.servers import ROOT, Process, fetch, free_port, in_parallel, need, tally

PAGE = {"status": 503, "content_type": "text/html", "body": "<p>Busy.\r\n<p>" + "x" * 9000}
BALANCER, ORIGIN = "127.0.0.4", "https://app.test"
POLICIES = [
    {"name": "api", "path": "/api", "limit": 20},
    {"name": "login", "path": "/login", "methods": "POST", "host": "a.test", "key": "arg:user"},
    {"name": "page", "path": "/page", "refusal": PAGE},
]


@contextlib.contextmanager
def behind(proxy, directory, backend, configs="examples/forward-auth"):
    settings = {"deny": {"ip": "127.0.0.3"}, "trusted_proxies": BALANCER, "cors_origins": ORIGIN}
    file = write_policies(directory / "p.json", *POLICIES, **settings)
    status = ("--refuse-status", 403) if proxy == "nginx" else ()
    with Gate(file, "--forward-auth", *status) as gate:
        name, port = {"nginx": "nginx.conf", "caddy": "Caddyfile"}[proxy], free_port()
        config = (ROOT / configs / name).read_text()
        for shipped, ours in {8080: gate.port, 8000: backend.port, 8090: port}.items():
            config = config.replace(f":{shipped}", f":{ours}")
        if proxy == "nginx":
            server = nginx(directory, port, config)
        else:
            (directory / name).write_text("{\nadmin off\nauto_https off\n}\n" + config)
            home = dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"), str(directory))
            server = Process(
                need("caddy"), "run", "--config", directory / name, port=port, env=home
            )
        with server:
            yield port


@pytest.fixture(params=["nginx", "caddy"])
def port(request, tmp_path, backend):
    with behind(request.param, tmp_path, backend) as port:
        yield port


def test_a_client_gets_exactly_the_limit_and_then_a_429(port):
    forged = {"X-Forwarded-For": "203.0.113.9", "X-Forwarded-Uri": "/free"}
    responses = in_parallel(60, lambda: fetch(port, "/api/x", headers=forged))
    assert tally(responses) == {200: 20, 429: 40}
    admitted = [each for each in responses if each.status == 200]
    assert sorted(int(each["X-RateLimit-Remaining"]) for each in admitted) == list(range(20))
    assert admitted[0].json()["target"] == "/api/x"
    refusal = fetch(port, "/api/x.html")
    assert 3500 < int(refusal["Retry-After"]) == refusal.json()["retry_after"]
    assert (refusal["Content-Type"], refusal["X-RateLimit-Limit"]) == ("application/json", "20")
    assert fetch(port, "/api/x", "HEAD").status == 429
    assert fetch(port, "/api/x", source="127.0.0.2").status == 200


def test_the_method_host_query_and_body_are_the_clients(port):
    def log_in(query, host="a.test"):
        return fetch(port, f"/login?{query}", "POST", {"Host": host}, b"x" * 5000)

    assert log_in("user=a").json()["size"] == 5000
    queries = ["user=a", "user=b", "user=a&user=c"]
    assert [log_in(query).status for query in queries] == [429, 200, 400]
    uncounted = log_in("user=a", "b.test")
    assert (uncounted.json()["size"], "X-RateLimit-Limit" in uncounted) == (5000, False)
    assert fetch(port, source="127.0.0.3").status == 403


def test_the_backend_sees_the_host_and_the_client_and_takes_websockets(port):
    seen = fetch(port, "/headers", headers={"Host": "a.test:81"}, source="127.0.0.2").json()
    assert (seen["host"], seen["x-forwarded-for"]) == ("a.test:81", "127.0.0.2")
    with connect(f"ws://127.0.0.1:{port}/socket", subprotocols=["chat"], proxy=None) as socket:
        socket.send(b"hello")
        assert socket.recv(20) == b"hello"


def test_each_client_behind_a_balancer_has_its_own_counter(port):
    def log_in(client, **more):
        headers = {"Host": "a.test", "X-Forwarded-For": client, **more}
        return fetch(port, "/login", "POST", headers, source=BALANCER).status

    clients = ["203.0.113.1", "203.0.113.2", "198.51.100.1, 203.0.113.1"]
    assert list(map(log_in, clients)) == [200, 200, 429]
    for name, value in {"Host": "b.test", "Uri": "/free", "Method": "GET"}.items():
        assert log_in("203.0.113.2", **{f"X-Forwarded-{name}": value}) == 429


def test_a_refusal_keeps_its_cors_headers_and_its_own_wording(port):
    admitted, refused = (fetch(port, "/page", headers={"Origin": ORIGIN}) for _ in range(2))
    assert (admitted.status, refused.status) == (200, 503)
    assert refused["Content-Type"] == "text/html; charset=utf-8"
    assert refused.body.split() == PAGE["body"].encode().split()
    assert (refused["Access-Control-Allow-Origin"], refused["Vary"]) == (ORIGIN, "Origin")
    assert refused["Access-Control-Allow-Credentials"] == "true"
    assert "Retry-After" in refused["Access-Control-Expose-Headers"]


@pytest.mark.parametrize("proxy", ["nginx", "caddy"])
def test_the_configurations_of_the_first_release_still_work(proxy, tmp_path, backend):
    with behind(proxy, tmp_path, backend, "tests/servers/forward-auth-0.1.0") as port:
        test_a_client_gets_exactly_the_limit_and_then_a_429(port)
        test_the_method_host_query_and_body_are_the_clients(port)


def test_what_forward_auth_cannot_do_is_refused(tmp_path):
    file = write_policies(tmp_path / "p.json", {})
    with Gate(file, "--forward-auth", workers=1) as gate:
        assert fetch(gate.port).json()["detail"] == "the proxy must send x-forwarded-method"
        write_policies(file, {"algorithm": "concurrency"})
        for done in (
            cli("reload", file),
            cli("serve", file, "--forward-auth", "--listen", ":0", "--admin", "off"),
        ):
            assert done.returncode == 1
            assert "policies[0].algorithm: with --forward-auth the gate never sees" in done.stderr
