"""Logs as real servers write them."""

import json
import time

from limitgate._replay.formats import BACKSLASHES
from limitgate._replay.logs import Logs
from limitgate._replay.reader import Hints
from limitgate._replay.request import LoggedRequest
from limitgate._replay.templates import Template, template_in
from tests.support.gates import Gate, start_backend, write_policies
from tests.support.nginx import nginx
from tests.support.servers import Process, fetch, free_port, need, wait_until

AGENT, CHAIN = 'a "quoted" agent', "203.0.113.7, 10.0.0.2"
TARGETS = {"/login": ("/login", []), '/a%20"b?key=k%26': ('/a "b', ["k&"])}
HEADERS = {"Host": "shop.test", "User-Agent": AGENT, "X-Forwarded-For": CHAIN}


def send(port):
    for target in TARGETS:
        fetch(port, target, "POST", HEADERS, source="127.0.0.2")


def check(log, status, headers, log_format=None):
    """Gives the number of unreadable lines."""
    layout = log_format and Template("mine", template_in(log_format), BACKSLASHES)
    entries = list(logs := Logs([str(log)], Hints(layout), int))
    for entry, (path, keys) in zip(entries, TARGETS.values(), strict=True):
        request = LoggedRequest(entry, {})
        assert abs(entry.time_us / 1e6 - time.time()) < 300
        assert (request.peer, request.method, entry.status) == ("127.0.0.2", "POST", status)
        assert (request.path, request.args("key")) == (path, keys)
        assert {name: request.header(name.lower()) for name in headers} == {
            name: HEADERS[name] for name in headers
        }
    return logs.skipped


def wait_for(log, text):
    wait_until(lambda: log.exists() and log.read_text().count(text) >= len(TARGETS))


def test_nginx(tmp_path):
    variables = "time_iso8601 remote_addr request status host http_user_agent http_x_forwarded_for"
    record = json.dumps({name: f"${name}" for name in variables.split()})
    formats = {
        "hosts": """'$host $remote_addr - $remote_user [$time_local] "$request" $status 0 '
            '"$http_referer" "$http_user_agent" "$request_time" "$http_x_forwarded_for"'""",
        "json": f"escape=json '{record}'",
        "own": r"""'$msec\t$status $http_x_forwarded_for $upstream_addr $remote_addr '
            '$request_method $scheme://$host$request_uri $http_user_agent'""",
    }
    directives = {name: f"log_format {name} {text};" for name, text in formats.items()}
    outputs = "".join(f"access_log {tmp_path}/{name} {name};" for name in [*formats, "combined"])
    port = free_port()
    server = f"server {{ listen 127.0.0.1:{port}; {outputs} return 401; }}"
    with nginx(tmp_path, port, "".join(directives.values()) + server):
        send(port)
        wait_for(tmp_path / "combined", "POST")
    assert check(tmp_path / "combined", 401, ["User-Agent"]) == 0
    assert check(tmp_path / "hosts", 401, HEADERS) == check(tmp_path / "json", 401, HEADERS) == 0
    for name, directive in directives.items():
        assert check(tmp_path / name, 401, HEADERS, directive) == 0


def test_caddy_with_its_errors_among_the_requests(tmp_path):
    port, log = free_port(), tmp_path / "log"
    (config := tmp_path / "Caddyfile").write_text(
        f"{{\nadmin off\n}}\nhttp://:{port} {{\nbind 127.0.0.1\nlog\nerror 503\n}}\n"
    )
    home = dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"), str(tmp_path))
    command = (need("caddy"), "run", "--config", config)
    with log.open("w") as stderr, Process(*command, port=port, env=home, stderr=stderr):
        send(port)
        wait_for(log, "handled request")
    assert "http.log.error" in log.read_text()
    check(log, 503, HEADERS)
    log.write_text("".join(f"caddy  | {line}" for line in log.read_text().splitlines(True)))
    check(log, 503, HEADERS)


def test_haproxy_in_each_of_syslogs_formats(tmp_path):
    for syslog in ("raw", "rfc3164", "rfc5424", "iso"):
        port, log = free_port(), tmp_path / syslog
        (config := tmp_path / "haproxy.cfg").write_text(
            f"""global
              # With more threads, it drops a line while another is being written.
              nbthread 1
            frontend in
              mode http
              bind 127.0.0.1:{port}
              timeout client 30s
              log stdout format {syslog} local0
              option httplog
              option dontlognull
              capture request header Host len 64
              capture request header X-Forwarded-For len 64
              http-request deny deny_status 403
            """
            + "\n"
        )
        command = (need("haproxy"), "-db", "-n", 100, "-f", config)
        with (
            log.open("w") as stdout,
            Process(*command, port=port, env={"TZ": "UTC"}, stdout=stdout),
        ):
            send(port)
            wait_for(log, "POST")
        check(log, 403, ["X-Forwarded-For"])


def test_the_gate(tmp_path):
    file, log = write_policies(tmp_path / "p.json", {"limit": 1}), tmp_path / "log"
    with (
        start_backend(port=free_port()) as backend,
        Gate(
            file, "--upstream", f"http://127.0.0.1:{backend.port}", "--access-log", log, workers=1
        ) as gate,
    ):
        send(gate.port)
        wait_for(log, "POST")
    requests = [(LoggedRequest(each, {}), each.status) for each in Logs([str(log)], Hints(), int)]
    assert [(each.peer, each.host(), each.path, status) for each, status in requests] == [
        ("127.0.0.2", "shop.test", "/login", 200),
        ("127.0.0.2", "shop.test", '/a "b', 429),
    ]
