import json

import pytest

from tests.support.gates import cli, write_policies

BY_KEY = {"name": "api", "path": "/api", "key": "header:X-API-Key"}


def test_every_fault_is_listed(tmp_path):
    file = write_policies(tmp_path / "p.json", {"limit": -1, "window": "soon"})
    done = cli("check", file)
    assert (done.returncode, done.stdout) == (1, "")
    assert [line.split(":")[0] for line in done.stderr.splitlines()] == [
        "policies[0].limit",
        "policies[0].window",
    ]
    done = cli("check", file, "--json")
    assert (done.returncode, json.loads(done.stdout)["faults"][0]["place"]) == (
        1,
        "policies[0].limit",
    )


@pytest.mark.parametrize(
    ("other", "warned"),
    [
        ({}, False),
        ({"path": "/API"}, False),
        ({"path": "/api/x"}, True),
        ({"methods": "GET"}, True),
    ],
)
def test_a_key_that_clients_can_invent_needs_an_address_policy(tmp_path, other, warned):
    done = cli("check", write_policies(tmp_path / "p.json", BY_KEY, other))
    assert done.returncode == 0
    assert ("a client can invent values of header:x-api-key" in done.stdout) == warned
    assert done.stdout.endswith("is valid: 2 policies.\n")


def test_settings_without_effect_are_pointed_out(tmp_path):
    file = write_policies(tmp_path / "p.json", {"path": "/up/db"}, exempt="/up", tiers={"pro": {}})
    warnings = json.loads(cli("check", file, "--json").stdout)["warnings"]
    assert [warning["place"] for warning in warnings] == ["policies[0].path", "tiers.pro"]


def test_explain_says_which_condition_fails_and_shows_no_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("HIDDEN", "hunter2")
    policies = [
        {"name": "api", "path": "/o"},
        {"name": "org", "path": "/o/{org}", "key": "param:org", "replaces": "api"},
        {"name": "bots", "when": {"header:User-Agent": "*bot*"}},
        {"name": "outside", "unless": {"header:X-Key": "in"}},
        {"name": "hidden", "path": "/${HIDDEN}", "host": "${HIDDEN}.test"},
        {"name": "closed", "limit": 0, "refusal": {"status": 503}},
    ]
    file = write_policies(tmp_path / "p.json", *policies)
    found = json.loads(cli("explain", file, "GET", "/o/a", "-H", "X-Key: in", "--json").stdout)
    assert [each["reason"] for each in found["policies"]] == [
        "org replaces it",
        "param:org",
        "header:user-agent has none of its values",
        'header:x-key has a listed value, which "unless" excepts',
        "the path is not under /${HIDDEN}; the host is not ${HIDDEN}.test",
        "address 127.0.0.1",
    ]
    assert (found["status"], found["outcome"]) == (503, "Refused with 503 by closed: never passes.")


def test_replay_heeds_patterns_and_conditions(tmp_path):
    line = '203.0.113.7 - - [17/May/2015:10:05:03 +0000] "GET {} HTTP/1.1" 200 2 "-" "{}"\n'
    sent = [("/o/a", "Firefox"), ("/o/A", "Firefox"), ("/o/b", "Firefox"), ("/", "GPTBot")]
    (log := tmp_path / "access.log").write_text("".join(line.format(*each) for each in sent))
    file = write_policies(
        tmp_path / "p.json",
        {"name": "all", "limit": 1},
        {"name": "org", "limit": 1, "path": "/o/{org}", "key": "param:org", "replaces": "all"},
        {"name": "bots", "limit": 0, "when": {"header:User-Agent": "*bot*"}},
    )
    report = json.loads(cli("replay", file, log, "--json").stdout)["policies"]
    assert [(each["allowed"], each["limited"]) for each in report.values()] == [
        (0, 0),
        (2, 1),
        (0, 1),
    ]


def test_replay_suggests_no_limit_for_tokens_and_names_no_header_of_its_own(tmp_path):
    line = '203.0.113.7 - - [17/May/2015:10:05:03 +0000] "POST / HTTP/1.1" 200 2\n'
    (log := tmp_path / "access.log").write_text(line)
    file = write_policies(tmp_path / "p.json", {"cost": "tokens"})
    report = json.loads(cli("replay", file, log, "--json").stdout)
    assert report["policies"]["p0"]["limit_for_99_percent"] is None
    assert report["notes"] == ["p0: tokens are not replayed, so none is counted"]


def test_a_rate_as_a_limit_and_a_placeholder_as_a_key_are_told_what_to_write(tmp_path):
    policy = {"path": "/orgs/{org}", "key": "{org}", "limit": "100/minute"}
    said = cli("check", write_policies(tmp_path / "p.json", policy)).stderr
    assert 'write "param:org"' in said
    assert 'write 100 here, and give the time as "window"' in said


def test_a_store_in_the_environment_serves_a_calendar_quota(tmp_path, monkeypatch):
    file = write_policies(tmp_path / "p.json", {"window": "1 month", "calendar": "UTC"})
    assert "LIMITGATE_STORE" in cli("check", file).stdout
    monkeypatch.setenv("LIMITGATE_STORE", "redis://127.0.0.1:1")
    assert cli("check", file).stdout == f"{file} is valid: 1 policy.\n"


def test_a_fingerprint_in_a_list_is_refused(tmp_path):
    listed = {"header:X-API-Key": ["fp:29f361649ace"]}
    file = write_policies(tmp_path / "p.json", {}, allow=listed, deny=listed, tiers={"pro": listed})
    done = cli("check", file)
    assert (done.returncode, done.stderr.count("write the key")) == (1, 3)
