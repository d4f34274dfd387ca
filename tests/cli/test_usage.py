"""Seeing usage and bans in a whole store, lifting a ban, and trying a reload."""

import json
import os
import pty
import subprocess

import pytest
from click.testing import CliRunner

from limitgate import Limiter
from limitgate._cli.group import limitgate as command_line
from limitgate._core.logs import log
from tests.support.gates import LIMITGATE, write_policies
from tests.support.redis import cluster_url

MONTHLY = {"name": "monthly", "key": "header:X-Key", "limit": 100, "window": "30d"}
LOGIN = {"name": "login", "key": ["ip", "header:X-Key"], "limit": 2, "ban": "2h"}
TOTAL = {"name": "total", "key": "global", "limit": 1000}
USED = {"ann": 15, "bob": 40, "Zoë": 3, "123456789012": 7}


class Site:
    def __init__(self, file, settings):
        self.file, self.settings = file, settings
        self.write(MONTHLY | {"tiers": {"pro": {"limit": 500}}}, LOGIN, TOTAL)
        self.limiter = Limiter.from_file(file)
        for key, cost in USED.items():
            assert self.limiter.hit(key, ["monthly", "total"], cost)

    def write(self, *policies, **settings):
        write_policies(self.file, *policies, **self.settings | settings)

    def run(self, command, *arguments, **options):
        return CliRunner().invoke(command_line, [command, str(self.file), *arguments], **options)

    def json(self, *arguments, **options):
        done = self.run(*arguments, "--json", **options)
        assert done.exit_code == 0, (done.stderr, done.exception)
        return json.loads(done.stdout)

    def fingerprint(self, key):
        return self.json("show", key)["fingerprints"]["monthly"]

    def top(self, by, *more):
        rows = self.json("top", "--by", by, *more)["clients"]
        return [(each["policy"], each["key"], each["used"]) for each in rows]


@pytest.fixture(params=["default", "redis", "cluster"])
def site(request, tmp_path, monkeypatch):
    monkeypatch.setattr("limitgate._core.process.process.is_isolated", False)
    # The commands change these for the rest of their process.
    monkeypatch.setenv("LIMITGATE_MODE", "")
    monkeypatch.setattr(log, "setLevel", lambda level: None)
    monkeypatch.setattr("logging.basicConfig", lambda **options: None)
    settings = {}
    if request.param != "default":
        found = request.getfixturevalue(f"shared_{request.param}")
        for node in found if request.param == "cluster" else [found]:
            node.do("FLUSHALL")
        url = cluster_url(found) if request.param == "cluster" else found.url
        settings = {"store": url, "store_timeout": 10}
    site = Site(tmp_path / "p.json", settings)
    yield site
    site.limiter.close()


def test_top_finds_the_heaviest_keys_among_many(site):
    for number in range(250):
        site.limiter.hit(number, "monthly")
    site.limiter.hit("pro", "monthly", 300, "pro")
    site.limiter.ban("bob", "1h", "monthly")
    site.limiter.reset("ann")
    heaviest = [("pro", 300), ("bob", 40), ("123456789012", 7)]
    expected = [("monthly", site.fingerprint(key), used) for key, used in heaviest]
    assert site.top("used", "-n", "3", "--policy", "monthly") == expected
    assert len(site.top("used", "-n", "999", "--policy", "monthly")) == 254


def test_top_lists_each_ban_once_and_nothing_else(site):
    assert site.top("used")[-1] == ("total", "global", 65)
    assert site.top("banned") == []
    site.limiter.ban("ann", "1h", "monthly")
    site.limiter.ban("new", "3h", "monthly")
    pair = ("203.0.113.7", "bob")
    assert [bool(site.limiter.hit(pair, "login")) for _ in range(3)] == [True, True, False]
    earned = site.json("show", *pair)["fingerprints"]["login"]
    assert site.top("banned") == [
        ("monthly", site.fingerprint("new"), 0),
        ("monthly", site.fingerprint("ann"), 15),
        ("login", earned, 2),
    ]
    assert site.run("top", "--by", "banned").stdout.split()[-4:] == ["login", earned, "2", "2h"]


def test_unban_keeps_what_was_used(site):
    [(_, heaviest, _)] = site.top("used", "-n", "1", "--policy", "monthly")
    assert site.run("ban", heaviest, "--for", "1h").exit_code == 0
    assert not site.limiter.hit("bob", "monthly")
    assert "40 used" in site.run("unban", heaviest).stdout
    assert site.limiter.hit("bob", "monthly").remaining == 59
    assert site.json("unban", "bob") == {"unbanned": []}


def test_unban_says_if_the_limit_still_refuses(site):
    for _ in range(3):
        site.limiter.hit(pair := ("203.0.113.7", "bob"), "login")
    assert "login is used up" in site.run("unban", *pair).stderr
    assert site.limiter.peek(pair, "login").retry_after <= 3600


def test_a_list_of_keys_gives_a_row_for_each(site):
    site.limiter.ban("bob", "1h", "monthly")
    site.limiter.hit(("203.0.113.7", "bob"), "login")
    lines = "\ufeffann\r\n bob \r\n\r\nZoë\r\n123456789012\r\nann\r\nidle\r\n203.0.113.7\tbob"
    rows = site.json("show", "--keys", "-", input=lines.encode())["usage"]
    assert [(each["key"], each["policy"], each["used"]) for each in rows] == [
        *((key, "monthly", used) for key, used in (USED | {"idle": 0}).items()),
        ("203.0.113.7\tbob", "login", 1),
    ]
    assert rows[0]["fingerprint"] == site.fingerprint("ann")


@pytest.mark.parametrize("site", ["default"], indirect=True)
@pytest.mark.parametrize(
    ("content", "problem"),
    [("ann".encode("utf-16"), "not UTF-8"), (b"fp:29f361649ace", "holds a fingerprint")],
)
def test_a_list_that_would_give_false_zeros_is_refused(site, tmp_path, content, problem):
    (tmp_path / "keys").write_bytes(content)
    done = site.run("show", "--keys", str(tmp_path / "keys"))
    assert done.exit_code == 1 and problem in done.stderr


@pytest.mark.parametrize("site", ["default"], indirect=True)
def test_an_export_from_a_host_that_lost_its_store_says_so(site, monkeypatch):
    assert site.run("show", "--keys", "-", input="ann").stderr == ""
    monkeypatch.setenv("LIMITGATE_STORE", "redis://127.0.0.1:1")
    done = site.run("show", "--keys", "-", "--json", input="ann")
    assert "LIMITGATE_STORE" in done.stderr and json.loads(done.stdout)["store"] == "default"


def test_a_dry_run_counts_what_would_stop_applying_and_changes_nothing(site):
    site.limiter.ban("ann", "1h", "monthly")
    for _ in range(3):
        site.limiter.hit(("203.0.113.7", "bob"), "login")
    site.write(
        MONTHLY | {"name": "month"},
        LOGIN | {"ban": None, "window": "1m"},
        TOTAL | {"algorithm": "token-bucket"},
        deny={"header:X-Key": "s3cret"},
    )
    assert site.json("reload", "--dry-run") == {
        "version": None,
        "changes": [
            "deny changed",
            "monthly: removed",
            "month: added",
            "login: window from 1h to 1m",
            "login: ban from 2h to none",
            "total: algorithm from fixed-window to token-bucket",
        ],
        "stop_applying": {
            "monthly": {"counts": 4, "automatic bans": 0, "manual bans": 1},
            "login": {"counts": 1, "automatic bans": 1},
            "total": {"counts": 1},
        },
    }
    assert site.limiter.usage("ann").keys() == {"monthly", "login", "total"}
    done = site.run("reload")
    assert done.stdout == "Reloaded: version 2.\n"
    assert "monthly: removed" in done.stderr and "total: its counts stop applying" in done.stderr


@pytest.mark.parametrize("site", ["redis"], indirect=True)
def test_a_dry_run_warns_of_a_new_anchor(site):
    quota = MONTHLY | {"window": "1 month", "calendar": "UTC"}
    site.write(quota | {"anchor": "2026-01-15"})
    site.json("reload")
    site.write(quota | {"anchor": "2026-01-20"})
    assert site.json("reload", "--dry-run")["changes"] == [
        "monthly: anchor changed",
        "monthly: its counts are lost if its period now begins later",
    ]


@pytest.mark.parametrize("site", ["default"], indirect=True)
def test_a_dry_run_of_an_invalid_file_counts_no_failed_reload(site):
    site.write({"limit": -1})
    assert site.run("reload", "--dry-run").exit_code == 1
    assert "limitgate_reload_failures_total 0" in site.limiter.metrics()


@pytest.mark.parametrize("site", ["default"], indirect=True)
def test_a_scan_shows_its_progress_on_a_terminal(site):
    ours, terminal = pty.openpty()
    command = [*LIMITGATE, "top", site.file, "--by", "used", "--json"]
    env = os.environ | {"TERM": "xterm"}
    printed = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=env).stdout
    assert len(json.loads(printed)["clients"]) == 5 and b"Read 5 counters" in os.read(ours, 9999)
    os.close(ours)
    os.close(terminal)
