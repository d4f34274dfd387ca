"""check, explain and replay on policies that wait or follow a calendar."""

import json

from limitgate import Limiter
from tests.support.gates import cli, write_policies

PACED = {"algorithm": "leaky-bucket", "limit": 1, "window": "1h", "max_wait": "2h"}
DAILY = {"limit": 2, "window": "1 day", "calendar": "Asia/Tokyo"}


def test_check_warns_of_a_quota_with_no_store(tmp_path):
    said = cli("check", write_policies(tmp_path / "p.json", DAILY)).stdout
    assert ('a restart could reset the quota "p0"' in said, "file:///" in said) == (True, True)
    file = write_policies(tmp_path / "p.json", DAILY, store=tmp_path.as_uri())
    assert "warning" not in cli("check", file).stdout


def test_explain_tells_of_a_wait_and_charges_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("limitgate._core.process.process.is_isolated", False)
    file = write_policies(tmp_path / "p.json", PACED, store=tmp_path.as_uri(), capacity=10)
    (limiter := Limiter.from_file(file)).hit("127.0.0.1")
    found = json.loads(cli("explain", file, "GET", "/", "--json").stdout)
    assert found["outcome"].startswith("Admitted after a wait of 3")
    assert 3500 < found["policies"][0]["counter"]["held_for"] <= 3600
    assert limiter.peek("127.0.0.1").retry_after <= 3600


def test_show_says_that_code_may_have_given_another_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("limitgate._core.process.process.is_isolated", False)
    policy = {"key": "manual", "limit": 2, "window": "1h"}
    file = write_policies(tmp_path / "p.json", policy, store=tmp_path.as_uri(), capacity=10)
    (limiter := Limiter.from_file(file)).hit("ann", cost=77, limit=100)
    shown = cli("show", file, "ann")
    assert " 77 " in shown.stdout and "passes limit=" in shown.stderr
    assert limiter.peek("ann", limit=100).remaining == 23


def test_replay_holds_requests_and_follows_the_calendar(tmp_path):
    line = '203.0.113.7 - - [17/May/2015:{} +0900] "GET {} HTTP/1.1" 200 2\n'
    log = line.format("10:00:00", "/paced") * 5 + line.format("23:59:59", "/daily") * 3
    log += line.format("00:00:00", "/daily").replace("17/", "18/") * 3
    policies = PACED | {"path": "/paced"}, DAILY | {"path": "/daily"}
    file = write_policies(tmp_path / "p.json", *policies)
    report = json.loads(cli("replay", file, "-", "--json", input=log).stdout)
    assert [(each["allowed"], each["limited"]) for each in report["policies"].values()] == [
        (3, 2),
        (4, 2),
    ]
    assert report["notes"][0].startswith("2 of the allowed requests would have waited")
