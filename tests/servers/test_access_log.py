"""What the gate's access log says of each request."""

import json
import socket

from tests.support.gates import Gate, cli, write_policies
from tests.support.servers import wait_until


def as_json(*arguments):
    return json.loads(cli(*arguments, "--json").stdout)


def test_the_access_log_explains_each_refusal_and_replays_by_key(tmp_path, backend):
    policies = [
        {"name": "api", "path": "/api", "key": "header:X-Key", "count": 200, "cost": 2, "limit": 4},
        {"name": "login", "path": "/login", "key": "header:X-Key", "ban": "1h"},
        {"name": "dear", "path": "/dear", "key": "arg:k"},
    ]
    file = write_policies(tmp_path / "p.json", *policies, deny={"header:X-Key": "key-denied"})
    log = tmp_path / "access.log"
    with Gate(file, "--upstream", backend.url, "--access-log", log, workers=1) as gate:
        cli("ban", file, "key-banned", "--for", "1h")
        sent = {
            "key-a": ["/api?status=404", *["/api"] * 3, "/login", "/login", "/other"],
            "key-b": ["/api", "/dear?k=1&k=2"],
            "key-banned": ["/api"],
            "key-denied": ["/api"],
        }
        for key, targets in sent.items():
            gate.statuses(*targets, headers={"X-Key": key})
        names = {as_json("show", file, key)["fingerprints"]["api"]: key for key in sent}
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert [(names[e["keys"]["header:x-key"]], e.get("reason"), e.get("cost")) for e in lines] == [
        ("key-a", None, {"api": 0}),
        *[("key-a", None, {"api": 2})] * 2,
        ("key-a", "limit", None),
        ("key-a", None, {"login": 1}),
        ("key-a", "automatic-ban", None),
        ("key-a", None, None),
        ("key-b", None, {"api": 2}),
        ("key-b", "request", None),
        ("key-banned", "manual-ban", None),
        ("key-denied", "deny", None),
    ]
    assert not any(key in log.read_text() for key in sent)
    for line in lines:
        assert line.get("backend") == (None if "reason" in line else f"127.0.0.1:{backend.port}")

    trial = write_policies(tmp_path / "trial.json", {"key": "header:X-Key", "limit": 2})
    report = as_json("replay", trial, log)
    assert (report["policies"]["p0"]["clients"], report["limited"], report["notes"]) == (4, 5, [])
    assert names[report["policies"]["p0"]["hardest_hit"][0]["client"].split()[0]] == "key-a"


def test_a_request_that_leaves_while_it_waits_has_no_cost(tmp_path, backend):
    file = write_policies(tmp_path / "p.json", {"window": "1m", "max_wait": "1m"})
    log = tmp_path / "access.log"
    with Gate(file, "--upstream", backend.url, "--access-log", log, workers=1) as gate:
        assert gate.statuses("/") == [200]
        with socket.create_connection(("127.0.0.1", gate.port)) as client:
            client.sendall(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
        wait_until(lambda: log.read_text().count("\n") == 2)
    lines = map(json.loads, log.read_text().splitlines())
    assert [(e["status"], e.get("cost")) for e in lines] == [(200, {"p0": 1}), (499, None)]


def test_the_log_and_top_name_the_key_that_was_shed(tmp_path):
    share = {"algorithm": "fair-share", "window": None, "max_wait": "1ms", "key": ["ip", "arg:k"]}
    file, log = write_policies(tmp_path / "p.json", share), tmp_path / "access.log"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        options = "--upstream", f"http://127.0.0.1:{silent.getsockname()[1]}", "--drain-timeout=1ms"
        with Gate(file, *options, "--access-log", log, workers=1) as gate:
            with socket.create_connection(("127.0.0.1", gate.port)) as holder:
                holder.sendall(b"GET /?k=first HTTP/1.1\r\nHost: x\r\n\r\n")
                with silent.accept()[0]:
                    assert gate.statuses("/?k=second") == [503]
            [ranking] = as_json("top", file)["policies"]
    lines = {line["status"]: line for line in map(json.loads, log.read_text().splitlines())}
    shed = lines.pop(503)
    assert shed["reason"] == "overload"
    assert shed["key"] == shed["keys"]["ip + arg:k"] == ranking["clients"][0]["key"]
    assert shed["keys"] not in [line["keys"] for line in lines.values()]
