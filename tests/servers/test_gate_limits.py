"""Policies, reloads and the admin listener, on a real gate with three workers."""

import json
import signal
import subprocess
import time

import pytest

from tests.support.gates import cli, write_policies
from tests.support.servers import fetch, in_parallel, need, tally, wait_until


def test_each_policy_holds_and_the_metrics_equal_the_traffic(start_gate):
    algorithms = ["fixed-window", "sliding-window", "token-bucket"]
    gate = start_gate(
        *(
            {"name": a, "path": f"/{a}", "algorithm": a, "limit": 50, "window": "365d"}
            for a in algorithms
        )
    )
    for name in algorithms:
        responses = in_parallel(200, lambda name=name: fetch(gate.port, f"/{name}"))
        assert tally(responses) == {200: 50, 429: 150}
        assert (gate.requests(name, "allowed"), gate.requests(name, "limited")) == (50, 150)
    assert gate.metrics()["table_counters"] == 3


def test_a_window_resets_when_retry_after_says(start_gate):
    gate = start_gate({"name": "brief", "window": 1})
    before, first = time.time(), fetch(gate.port)
    assert (first["X-RateLimit-Limit"], first["X-RateLimit-Remaining"]) == ("1", "0")
    assert before + 1 <= int(first["X-RateLimit-Reset"]) <= time.time() + 2
    refusal = wait_until(lambda: (answer := fetch(gate.port)).status == 429 and answer)
    assert refusal.json() == {"error": "Too Many Requests", "policy": "brief", "retry_after": 1}
    time.sleep(int(refusal["Retry-After"]))
    assert gate.statuses("/") == [200]


def test_the_allow_list_and_the_order_of_policies(start_gate):
    gate = start_gate(
        {"name": "api", "path": "/api", "limit": 3},
        {"name": "export", "path": "/api/export", "window": "1d"},
        allow={"ip": ["127.0.0.2"], "header:X-Key": ["internal"]},
    )
    assert gate.statuses("/api/export", "/api/export", *["/api"] * 3) == [200, 429, 200, 200, 429]
    assert fetch(gate.port, "/api/export").json()["policy"] == "export"
    assert gate.statuses(*["/api/export"] * 2, source="127.0.0.2") == [200, 200]
    assert gate.statuses("/api", headers={"X-Key": "internal"}) == [200]


def by_post(gate):
    assert gate.reload().json() == {"version": 2}


def by_command(gate):
    assert cli("reload", gate.file).stdout == "Reloaded: version 2.\n"


def by_signal(gate):
    gate.send_signal(signal.SIGHUP)
    wait_until(lambda: gate.metrics()["policy_version"] == 2)


@pytest.mark.parametrize("reload", [by_post, by_command, by_signal])
def test_a_reload_keeps_usage_and_reaches_every_worker(start_gate, reload):
    gate = start_gate({"name": "old", "limit": 2})
    assert gate.statuses(*"/" * 6) == [200, 200, 429, 429, 429, 429]
    write_policies(gate.file, {"name": "new", "limit": 99}, {"name": "old", "limit": 4})
    reload(gate)
    responses = in_parallel(30, lambda: fetch(gate.port))
    assert tally(responses) == {200: 2, 429: 28}
    assert {each["X-RateLimit-Limit"] for each in responses} == {"4"}


def test_a_broken_reload_changes_nothing_even_for_a_new_worker(start_gate):
    gate = start_gate({"limit": 2}, workers=1)
    write_policies(gate.file, {"limit": 9, "window": "15 minuts"})
    fault = 'policies[0].window: "15 minuts" is not a duration; write "15m" or 900'
    assert ((refused := gate.reload()).status, refused.json()["faults"]) == (400, [fault])
    assert ((done := cli("reload", gate.file)).returncode, done.stderr) == (1, fault + "\n")
    write_policies(gate.file, {"limit": 9}, capacity=5)
    assert gate.reload().json()["faults"] == [
        "capacity: a reload cannot change this; restore it, or restart"
    ]
    [worker] = gate.children()
    gate.signal_child(worker, signal.SIGKILL)
    assert gate.statuses(*"///") == [200, 200, 429]
    assert (gate.metrics()["policy_version"], gate.metrics()["reload_failures_total"]) == (1, 3)


def test_counts_outlast_a_restart(start_gate):
    with start_gate({"limit": 2}) as gate:
        assert gate.statuses("/") == [200]
    assert start_gate({"limit": 2}).statuses("/", "/") == [200, 429]


def test_the_metrics_pass_promtool_and_do_not_grow_with_clients(start_gate):
    gate = start_gate({"name": 'odd "name" \\ é', "key": "arg:key"})
    series = set(gate.metrics())
    gate.statuses(*(f"/?key=secret{number}" for number in range(200)))
    text = fetch(gate.admin, "/metrics").body
    assert set(gate.metrics()) == series
    assert b"secret" not in text
    done = subprocess.run([need("promtool"), "check", "metrics"], input=text, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_the_admin_listener_refuses_outsiders(start_gate):
    gate = start_gate({})

    def status(target, method="GET", **headers):
        return fetch(gate.admin, target, method, headers).status

    assert fetch(gate.admin, "/health").json() == {"status": "ok", "workers": 3, "version": 1}
    assert [status("/metrics", Host=h) for h in ("localhost:1", "[::1]", "evil.test")] == [
        200,
        200,
        403,
    ]
    origins = ("http://evil.test", "null", "http://127.0.0.1:1", f"http://127.0.0.1:{gate.admin}")
    assert [status("/reload", "POST", Origin=origin) for origin in origins] == [403, 403, 403, 200]
    assert [status("/reload"), status("/nothing")] == [405, 404]


def test_the_access_log_holds_no_key_and_follows_rotation(start_gate, tmp_path):
    log = tmp_path / "access.log"
    gate = start_gate({"name": "api", "key": "arg:key"}, options=["--access-log", log], workers=1)
    gate.statuses('/a"b?key=secret', "/c?key=secret")
    wait_until(lambda: log.read_text().count("\n") == 2)
    entries = [json.loads(line) for line in log.read_text().splitlines()]
    assert [(each["client"], each["path"], each["status"], each["policy"]) for each in entries] == [
        ("127.0.0.1", '/a"b', 200, "api"),
        ("127.0.0.1", "/c", 429, "api"),
    ]
    assert "secret" not in log.read_text()
    log.rename(tmp_path / "access.log.1")
    gate.statuses("/")
    wait_until(lambda: log.exists() and log.read_text())
    # A rotated log that is still open keeps its disk space after it is deleted.
    tables = [f"/proc/{pid}/fd" for pid in (gate.pid, *gate.children())]
    held = subprocess.run(["ls", "-l", *tables], capture_output=True, text=True).stdout
    assert ("access.log" in held, "access.log.1" in held) == (True, False)
