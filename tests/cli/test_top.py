"""Who is refused most, and the fingerprints that lead back to their counters."""

import json
import random

import pytest
from flask import Flask

from limitgate import Limiter
from limitgate._core.charges import Charge
from limitgate._core.view import Client
from limitgate._engine.refusals import MEMORY_BYTES, Refusals
from limitgate.flask import rate_limit
from limitgate.wsgi import RateLimitMiddleware
from tests.support.adapters import A, B, WsgiAdapter
from tests.support.gates import Gate, cli, write_policies

KEY, LOCAL = "sk-live-0123456789", "127.0.0.1"
POLICIES = [
    {"name": "address", "path": "/a"},
    {"name": "api", "path": "/api", "key": "header:X-Key"},
    {"name": "daily", "path": "/api", "key": "header:X-Key", "limit": 50},
    {"name": "pair", "path": "/pair", "key": ["ip", "header:X-Key"]},
    {"name": "total", "path": "/total", "key": "global", "mode": "shadow"},
]


def as_json(*arguments, **options):
    done = cli(*arguments, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(params=["default", "redis"])
def adapter(request, tmp_path, monkeypatch):
    monkeypatch.setattr("limitgate._core.process.process.is_isolated", False)
    settings = {}
    if request.param == "redis":
        (redis := request.getfixturevalue("shared_redis")).do("FLUSHALL")
        settings = {"store": redis.url, "store_timeout": 10}
    file = write_policies(tmp_path / "p.json", *POLICIES, **settings)
    adapter = WsgiAdapter(limiter=Limiter.from_file(file))
    adapter.file, adapter.is_on_redis = file, bool(settings)
    return adapter


def test_top_names_each_kind_of_client_as_reset_takes_it(adapter, runtime_dir):
    assert "No policy in this file has refused" in cli("top", adapter.file).stdout
    adapter.statuses(*["/a"] * 3, *["/api", "/total"] * 2)
    adapter.statuses(*["/a"] * 5, peer="2001:db8:0:1::9")
    adapter.statuses(*["/api"] * 4, *["/pair"] * 2, peer=B, headers={"X-Key": KEY})
    top = {each["policy"]: each["clients"] for each in as_json("top", adapter.file)["policies"]}
    api, pair = top["api"][0]["key"], top["pair"][0]["key"]
    assert {
        policy: [(e["key"], e["refused"], e["seen_from"], e["without_key"]) for e in clients]
        for policy, clients in top.items()
    } == {
        "address": [("2001:db8::/56", 4, None, False), (A, 2, None, False)],
        "api": [(api, 3, B, False), (A, 1, None, True)],
        "pair": [(pair, 1, B, False)],
        "total": [("global", 1, None, False)],
    }
    assert all(KEY.encode() not in path.read_bytes() for path in runtime_dir.iterdir())

    shown = cli("show", adapter.file, api, "--json")
    policies = [each["policy"] for each in json.loads(shown.stdout)["counters"]]
    assert policies == ["api", "daily"] if adapter.is_on_redis else policies == ["api"]
    assert ("other fingerprints under daily" in shown.stderr) != adapter.is_on_redis
    for key in (api, pair, "2001:db8::/56"):
        assert cli("reset", adapter.file, key).stdout.startswith("Cleared")
    assert adapter.statuses("/api", "/pair", peer=B, headers={"X-Key": KEY}) == [200, 200]
    assert adapter.statuses("/a", peer="2001:db8:0:2::1") + adapter.statuses("/a") == [200, 429]


def test_a_fingerprint_outlasts_the_list_and_on_redis_the_host(adapter, tmp_path, monkeypatch):
    adapter.statuses("/api", "/api", headers={"X-Key": KEY})
    [[client]] = [each["clients"] for each in as_json("top", adapter.file)["policies"]]
    adapter.middleware.limiter._engine.file._in_force.shared.spare[:] = bytes(MEMORY_BYTES)
    assert as_json("show", adapter.file, client["key"])["counters"][0]["state"] == "limited"

    monkeypatch.setenv("LIMITGATE_RUNTIME_DIR", str(tmp_path / "another host"))
    other = Limiter.from_file(adapter.file)
    done = cli("reset", adapter.file, client["key"])
    if adapter.is_on_redis:
        assert other.hit(KEY, "api").allowed
    else:
        assert (done.returncode, "only on the host that gave it" in done.stderr) == (1, True)


def test_a_route_limit_on_the_file_is_counted(tmp_path, monkeypatch):
    monkeypatch.setattr("limitgate._core.process.process.is_isolated", False)
    limiter = Limiter.from_file(file := write_policies(tmp_path / "p.json", {"key": "manual"}))
    app = Flask(__name__)
    app.get("/")(rate_limit(limiter=limiter, policy="p0", key=lambda request: "ann")(lambda: "ok"))
    assert [app.test_client().get("/").status_code for _ in range(3)] == [200, 429, 429]
    [[client]] = [each["clients"] for each in as_json("top", file)["policies"]]
    assert (client["refused"], limiter.peek("ann").allowed) == (2, False)
    cli("reset", file, client["key"])
    assert limiter.peek("ann").allowed


def test_a_command_that_finds_no_refusal_says_that_it_leaves_out_rate_strings(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("limitgate._core.process.process.is_isolated", False)
    file, app = write_policies(tmp_path / "p.json", {"path": "/a"}), Flask(__name__)
    app.wsgi_app = RateLimitMiddleware(app.wsgi_app, limiter=Limiter.from_file(file))
    app.get("/")(rate_limit("1/hour")(lambda: "ok"))
    assert [app.test_client().get("/").status_code for _ in range(2)] == [200, 429]
    for command, *more in (["top"], ["show", LOCAL], ["reset", LOCAL], ["explain", "GET", "/"]):
        assert "such as rate strings on routes" in cli(command, file, *more, "--json").stderr
    assert "under this file's policies" in cli("show", file, LOCAL).stdout


def test_the_access_log_has_the_fingerprint_that_top_adds_up_over_workers(tmp_path):
    file, log = write_policies(tmp_path / "p.json", *POLICIES), tmp_path / "access.log"
    with Gate(file, "--forward-auth", "--access-log", log) as gate:
        for path in ["/api"] * 21 + ["/a"] * 2:
            asked = {"Method": "GET", "Uri": path, "For": A}
            headers = {f"X-Forwarded-{name}": value for name, value in asked.items()}
            gate.statuses("/", headers=headers | {"X-Key": KEY})
        _, [client] = [each["clients"] for each in as_json("top", file)["policies"]]
    assert client["refused"] == 20
    lines = sorted(map(json.loads, log.read_text().splitlines()), key=lambda line: line["time"])
    assert [line.get("key") for line in lines] == [None, *[client["key"]] * 20, None, None]
    assert KEY not in log.read_text()


class Counting:
    """Refusals by address under one policy, at times of the test's choosing."""

    def __init__(self):
        self.memory = memoryview(bytearray(MEMORY_BYTES))
        self.refusals = Refusals(self.memory, 7)
        self.engine = Limiter("1/hour", store="memory://", capacity=1)._engine
        [self.rule] = self.engine.rules()

    def add(self, key, minute=100):
        client = Client(key, 0, False)
        self.refusals.count(
            Charge(self.rule, key, 1), client, self.engine.store, minute * 60_000_000
        )

    def of(self, key, minute=100):
        entries = self.refusals.entries([self.rule.label], minute * 60_000_000)
        return sum(each.refusals for each in entries if each.address == key)


@pytest.mark.parametrize("repeats", [1, 3])
def test_a_flood_of_distinct_keys_does_not_hide_a_latecomer(repeats):
    counting, chance, sent = Counting(), random.Random(1), 0
    for number in range(60_000):
        counting.add(b"%d" % (number // repeats))
        if number > 20_000 and chance.random() < 0.005:
            counting.add(b"heavy")
            sent += 1
    assert 0.9 * sent <= counting.of(b"heavy") <= sent


def test_refusals_are_forgotten_after_five_minutes():
    counting = Counting()
    for minute in range(100, 107):
        counting.add(b"a", minute)
    assert [counting.of(b"a", minute) for minute in (106, 108, 111)] == [5, 3, 0]


def test_an_entry_with_mixed_writes_blames_nobody():
    counting = Counting()
    counting.add(b"10.0.0.1")
    counting.memory[bytes(counting.memory).index(b"10.0.0.1") + 7] = ord("2")
    assert counting.of(b"10.0.0.1") == counting.of(b"10.0.0.2") == 0
