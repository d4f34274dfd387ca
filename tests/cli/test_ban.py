"""A ban says truly which requests it refuses."""

import json

import pytest

from limitgate import Limiter
from tests.support.adapters import A, B, WsgiAdapter
from tests.support.gates import cli, write_policies

KEYED = {"X-Key": "k1"}
POLICIES = [
    {"name": "login", "limit": 9, "path": "/login"},
    {"name": "api", "limit": 2, "path": "/api", "key": "header:X-Key"},
    {"name": "pair", "limit": 9, "path": "/pair", "key": ["ip", "header:X-Key"]},
    {"name": "pages", "limit": 99, "key": "path"},
    {"name": "total", "limit": 99, "key": "global"},
    {"name": "trial", "mode": "shadow"},
]


@pytest.fixture
def serve(tmp_path, monkeypatch):
    monkeypatch.setattr("limitgate._core.process.process.is_isolated", False)

    def start(**settings):
        file = write_policies(tmp_path / "p.json", *POLICIES, **settings)
        return file, WsgiAdapter(limiter=Limiter.from_file(file))

    return start


def banned(file, *arguments):
    done = cli("ban", file, *arguments, "--for", "2h", "--json")
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    return {e["policy"]: e["requests"] for e in found["policies"] if e["banned"]}, found["warnings"]


def test_a_shorter_ban_reports_the_one_that_stays(serve):
    file, _ = serve()
    banned(file, A)
    found = json.loads(cli("ban", file, A, "--for", "1s", "--json").stdout)
    assert 7000 < found["seconds"] <= 7200
    assert found["warnings"][-1].startswith("an earlier ban stays, for ")


def test_an_address_is_refused_exactly_where_the_command_says(serve):
    file, adapter = serve()
    adapter.send("/login")
    policies, [warning] = banned(file, A)
    assert policies == {
        "login": "all, if the path is under /login",
        "api": "those without header:x-key, if the path is under /api",
        "pair": "those without header:x-key, if the path is under /pair",
    }
    assert "its other requests still pass" in warning
    paths = "/login", "/api", "/pair", "/"
    assert adapter.statuses(*paths) == [429, 429, 429, 200]
    assert adapter.statuses(*paths, headers=KEYED) == [429, 200, 200, 200]
    assert adapter.statuses(*paths, peer=B) == [200] * 4
    cli("reset", file, A)
    assert adapter.statuses(*paths) == [200] * 4


def test_a_key_bans_no_path_and_a_combined_one_no_other_address(serve):
    file, adapter = serve()
    policies, [warning] = banned(file, "k2")
    assert (list(policies), "no live counter" in warning) == (["api"], True)
    assert adapter.statuses("/k2", "/api", headers={"X-Key": "k2"}) == [200, 429]
    assert list(banned(file, A, "k1")[0]) == ["pair"]
    assert [adapter.send("/pair", peer=peer, headers=KEYED).status for peer in (A, B)] == [429, 200]


@pytest.mark.parametrize("on_redis", [False, True])
def test_a_fingerprint_is_banned_and_lifted(serve, shared_redis, on_redis):
    shared_redis.do("FLUSHALL")
    file, adapter = serve(store=shared_redis.url if on_redis else None, store_timeout=10)
    adapter.statuses(*["/api"] * 3, headers=KEYED)
    top = json.loads(cli("top", file, "--json").stdout)["policies"]
    [key] = [each["clients"][0]["key"] for each in top if each["policy"] == "api"]
    assert list(banned(file, key)[0]) == ["api"]
    assert int(adapter.send("/api", headers=KEYED, peer=B)["Retry-After"]) > 3600
    assert cli("reset", file, key).stdout == "Cleared api: 2 used. The ban is lifted.\n"
    assert adapter.statuses("/api", headers=KEYED) == [200]


@pytest.mark.parametrize("on_redis", [False, True])
def test_a_fingerprint_is_known_without_its_prefix(serve, shared_redis, on_redis):
    shared_redis.do("FLUSHALL")
    file, adapter = serve(store=shared_redis.url if on_redis else None, store_timeout=10)
    adapter.statuses(*["/api"] * 3, headers=KEYED)
    top = json.loads(cli("top", file, "--json").stdout)["policies"]
    [key] = [each["clients"][0]["key"] for each in top if each["policy"] == "api"]
    digits = key.removeprefix("fp:")
    banned(file, digits, "--policy", "api")
    assert int(adapter.send("/api", headers=KEYED)["Retry-After"]) > 3600
    done = cli("show", file, key.upper())
    assert ("banned for" in done.stdout, f"the fingerprint {key}" in done.stderr) == (True, True)
    # A client that sends those digits as its key is not mistaken for the other.
    assert adapter.statuses("/api", headers={"X-Key": digits}) == [200]
    assert cli("reset", file, digits).stdout == "Cleared api: 1 used.\n"
    assert cli("reset", file, digits).stdout == "Cleared api: 2 used. The ban is lifted.\n"


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"allow": {"ip": A}}, [A], "on the allow list"),
        ({"mode": "shadow"}, [A], 'the mode is "shadow"'),
        ({}, [A, "--policy", "trial"], "trial: it is in shadow"),
        ({}, [A, "--policy", "total"], "total: it counts everyone together"),
        ({}, ["10.0.0.0/8"], "holds many clients"),
        ({}, ["fp:0123456789ab"], "no live counter has the fingerprint"),
    ],
)
def test_a_ban_that_can_have_no_effect_is_refused(serve, settings, arguments, message):
    file, adapter = serve(**settings)
    done = cli("ban", file, *arguments, "--for", "1h")
    assert (done.returncode > 0, done.stdout, message in done.stderr) == (True, "", True)
    assert adapter.statuses("/login") == [200]


def test_nothing_is_banned_where_no_server_runs(tmp_path, runtime_dir):
    done = cli("ban", write_policies(tmp_path / "p.json", {}), A, "--for", "1h")
    assert (done.returncode, "no process of this user is running" in done.stderr) == (1, True)
    assert not list(runtime_dir.iterdir())


@pytest.mark.parametrize(
    ("typed", "peer"),
    [(f"{A}:4431", A), (f" {A}", A), (f"[::ffff:{A}]:80", A), ("[2001:db8::1]:443", "2001:db8::1")],
)
def test_an_address_is_banned_as_a_log_gives_it(serve, typed, peer):
    file, adapter = serve()
    banned(file, typed)
    assert adapter.statuses("/login", "/api", peer=peer) == [429, 429]
    cli("reset", file, peer)
    banned(file, typed, "k1")
    assert adapter.statuses("/login", "/pair", peer=peer, headers=KEYED) == [200, 429]


@pytest.mark.parametrize(
    ("key", "advice"),
    [
        (["fp:123"], "not a whole fingerprint"),
        (["0123456789ab"], "looks like a fingerprint"),
        ([""], "the key is empty"),
        (["203.0.113.300"], "not a valid address"),
        (["X-Key: k1"], "give only its value"),
        ([A, B], "each address in turn"),
    ],
)
def test_a_mistyped_key_is_not_reported_as_banned(serve, key, advice):
    file, _adapter = serve()
    done = cli("ban", file, *key, "--for", "1h")
    assert (done.returncode, done.stdout, advice in done.stderr) == (1, "", True)


def test_show_and_reset_point_out_a_mistyped_key(serve):
    file, _adapter = serve()
    for command in ("show", "reset"):
        assert "looks like a fingerprint" in cli(command, file, "0123456789ab").stderr


def test_a_key_that_only_looks_mistyped_can_be_banned(serve):
    file, adapter = serve()
    adapter.send("/api", headers={"X-Key": "1.2.3"})
    banned(file, "1.2.3")
    banned(file, "fp:1", "--policy", "api")
    banned(file, "123456789012")
    for key in ("1.2.3", "fp:1", "123456789012"):
        assert adapter.statuses("/api", headers={"X-Key": key}) == [429]


def test_a_ban_without_redis_says_what_else_to_do(serve, tmp_path):
    file, _adapter = serve(store=f"unix://{tmp_path}/gone.sock")
    done = cli("ban", file, A, "--for", "1h")
    assert (done.returncode, "not confirmed" in done.stderr) == (1, True)
    assert '"deny"' in done.stderr
