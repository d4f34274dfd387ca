"""The ports in the migration guide do what their originals do. nginx's original runs beside it."""

import json
import re
import time

import pytest

from limitgate import Limiter
from limitgate._config import files, lint
from tests.support.adapters import A, B
from tests.support.gate_adapters import GateAdapter
from tests.support.nginx import nginx
from tests.support.servers import ROOT, fetch, free_port


def block(section, language):
    page = (ROOT / "docs/migrating.md").read_text()
    return re.search(rf"(?ms)^## {section}$.*?^```{language}\n(.*?)^```", page)[1]


@pytest.fixture
def port_of(tmp_path, clock):
    def open_gate(section, *warned):
        (file := tmp_path / "policies.json").write_text(block(section, "json"))
        assert tuple(each.place for each in lint.warnings(files.load(str(file)))) == warned
        gate = GateAdapter(limiter := Limiter.from_file(file, clock=clock, store="memory://"))
        gate.limiter = limiter
        return gate

    return open_gate


def passed(gate, count, *request, **options):
    return [gate.send(*request, **options).status for _ in range(count)].count(200)


def test_nginx(port_of, tmp_path, backend):
    gate, port = port_of("nginx", "policies[3].key"), free_port()
    config = block("nginx", "nginx").replace("10.0.0.0/8", "127.0.0.1")
    config = config.replace(":8090", f":{port}").replace(":8000", f":{backend.port}")
    # A path, a client, its agent, how many of 25 pass at once, and how many more each second.
    steps = [
        ("/", A, "Firefox", 21, 10),
        ("/login", A, "Firefox", 5, 5 / 60),
        ("/", B, "GPTBot", 3, 0.5),
        ("/login", B, "GPTBot", 5, 5 / 60),
        ("/orgs/acme/export", A, "Firefox", 1, 1 / 60),
        ("/orgs/acme/export", B, "Firefox", 0, 1 / 60),
        ("/orgs/other/export", B, "Firefox", 1, 1 / 60),
        ("/orgs/acme/export", "198.51.100.9", "GPTBot", 25, 0),
    ]
    with nginx(tmp_path, port, config):
        began = time.monotonic()
        for path, client, agent, expected, rate in steps:
            headers = {"X-Forwarded-For": client, "User-Agent": agent}
            theirs = [fetch(port, path, headers=headers).status for _ in range(25)]
            refilled = rate * (time.monotonic() - began)
            ours = [gate.send(path, peer="10.0.0.1", headers=headers).status for _ in range(25)]
            assert ours == [200] * expected + [503] * (25 - expected)
            assert expected <= 25 - theirs.count(503) <= expected + refilled


def test_kong(port_of, monkeypatch, clock):
    monkeypatch.setenv("PARTNER_KEY", "the-partners-key")
    gate, usual, partner = port_of("Kong"), {"apikey": "k"}, {"apikey": "the-partners-key"}
    assert passed(gate, 11, "/api/items", headers=usual) == 10
    assert passed(gate, 31, "/api/search", headers=usual) == 30
    assert gate.send("/api", headers=usual).json() == {"message": "API rate limit exceeded"}
    assert passed(gate, 40, "/api/search", headers=partner) == 40
    assert gate.send("/api", headers=partner)["X-RateLimit-Remaining"] == "559"
    clock.advance(1)
    assert passed(gate, 11, "/api/items", headers=usual) == 10
    assert gate.limiter.peek("k", "hour").remaining == 980
    late = gate.send("/api/search", headers={"apikey": "late"})
    assert int(late["X-RateLimit-Reset"]) == clock.now + 59


def test_rack_attack(port_of, clock):
    gate = port_of("Rack::Attack")
    clock.now += 59 - clock.now % 60
    assert passed(gate, 6, "/login", "POST") == 5
    clock.advance(1)
    assert passed(gate, 6, "/login", "POST") == 5
    assert passed(gate, 6, "/login", "POST", peer="198.51.100.1") == 6


def test_traefik(port_of, clock):
    gate = port_of("Traefik")
    assert passed(gate, 60) == 50
    clock.advance(0.1)
    assert passed(gate, 60) == 10


def test_nginxs_exemption_of_crawlers():
    [written] = re.findall(r'`"unless": ([^`]*bot[^`]*)`', (ROOT / "docs/migrating.md").read_text())
    gate = GateAdapter(limiter=Limiter("0/s", unless=json.loads(written)))
    for agent in ("Googlebot/2.1", "AhrefsBot/7.0", "GPTBot", "ROBOT", "Firefox"):
        assert passed(gate, 1, headers={"User-Agent": agent}) == bool(re.search("(?i)bot", agent))


def test_envoys_minutes_follow_the_clock(port_of, clock):
    gate = port_of("Envoy")
    clock.now += 59 - clock.now % 60
    assert passed(gate, 101) == 100
    clock.advance(1)
    assert passed(gate, 101) == 100


def test_envoy(port_of):
    gate = port_of("Envoy")
    assert passed(gate, 101, "/", "POST") == 100
    assert passed(gate, 1, peer="192.0.2.66") == 0
    tenants = {"small": 20, "acme": 50, "ops": 60, "new": 60}
    for number, (tenant, expected) in enumerate(tenants.items()):
        request = {"peer": f"198.51.100.{number}", "headers": {"X-Tenant": tenant}}
        assert (passed(gate, 60, "/", "POST", **request), passed(gate, 1, **request)) == (
            expected,
            1,
        )
    assert gate.limiter.peek("all", "local").remaining == 1000 - 294
