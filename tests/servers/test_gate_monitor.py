"""Probes and metrics, the environment's options, and the files in deploy/."""

import json
import re
import signal
import socket
import subprocess
import textwrap

from limitgate._cli.serve import serve
from limitgate._config.files import parse
from tests.support.gates import LIMITGATE, Gate, write_policies
from tests.support.servers import ROOT, Process, fetch, free_port, need, wait_until

ALERTS = ROOT / "deploy/alerts.yaml"


def promtool(*arguments, **options):
    done = subprocess.run([need("promtool"), *arguments], capture_output=True, **options)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def test_the_monitor_answers_any_host_and_changes_nothing(start_gate):
    gate = start_gate({}, options=["--monitor", f":{(port := free_port())}"], workers=1)
    assert gate.statuses("/", "/", source="127.0.0.9") == [200, 429]
    paths = ("/health", "/ready", "/metrics", "/", "/status.json")
    responses = [fetch(port, path, headers={"Host": "10.1.2.3:9090"}) for path in paths]
    assert [each.status for each in responses] == [200, 200, 200, 404, 404]
    assert not any(b"127.0.0.9" in each.body for each in responses)
    assert fetch(port, "/reload", "POST").status == 404
    gate.send_signal(signal.SIGINT)


def test_ready_fails_while_the_port_still_serves(start_gate):
    options = ["--monitor", f":{(port := free_port())}", "--drain-delay", "1h"]
    gate = start_gate({}, options=options, workers=1)
    gate.terminate()
    wait_until(lambda: fetch(port, "/ready").status == 503)
    assert (fetch(port, "/health").status, gate.statuses("/")) == (200, [200])
    gate.terminate()
    assert gate.wait(20) == 0


def test_health_notices_a_stuck_worker(start_gate):
    gate = start_gate({}, workers=2)
    gate.signal_child(worker := gate.children()[0], signal.SIGSTOP)
    wait_until(lambda: fetch(gate.admin, "/health").json()["status"] == "a worker is stuck")
    assert [fetch(gate.admin, path).status for path in ("/health", "/ready")] == [503, 200]
    gate.signal_child(worker, signal.SIGCONT)
    wait_until(lambda: fetch(gate.admin, "/health").status == 200)


def test_the_metrics_add_up_over_workers_and_are_what_the_alerts_need(
    start_gate, backend, store_settings
):
    dead = f"http://127.0.0.1:{free_port()}"
    gate = start_gate(
        {"limit": 6}, options=["--upstream", dead], deny={"ip": "127.0.0.3"}, **store_settings
    )
    assert gate.statuses("/?sleep=0.06", "/?status=418", *"/" * 6) == [
        200,
        418,
        *[200] * 4,
        429,
        429,
    ]
    assert gate.statuses("/", source="127.0.0.3") == [403]
    wait_until(lambda: [each["up"] for each in gate.status()["backends"]] == [True, False])
    wait_until(
        lambda: gate.metrics()['responses_total{status="403"}'] and not gate.status()["connections"]
    )
    found = gate.metrics()
    statuses = {n: found[f'responses_total{{status="{n}"}}'] for n in (200, 403, 418, 429, 502)}
    assert statuses == {200: 5, 403: 1, 418: 1, 429: 2, 502: 0}
    assert (found["denied_total"], found["connections_accepted_total"]) == (1, 9)
    assert found["backend_response_seconds_count"] == 6
    assert found['backend_response_seconds_bucket{le="0.05"}'] <= 5
    assert found["backend_response_seconds_sum"] > 0.06
    assert found[f'backend_errors_total{{backend="{dead}"}}'] >= 1
    assert found[f'backend_errors_total{{backend="{backend.url}"}}'] == 0

    promtool("check", "metrics", input=(text := fetch(gate.admin, "/metrics").body))
    served = set(re.findall(r"(?m)^limitgate_\w+", text.decode()))
    assert set(re.findall(r"limitgate_\w+", ALERTS.read_text())) <= served
    documented = (ROOT / "docs/operating.md").read_text()
    assert not [
        name for name in re.findall(r"# TYPE (\w+)", text.decode()) if name not in documented
    ]
    for line in gate.output().splitlines():
        assert re.match(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z (INFO|WARNING) \S", line)


def test_a_gate_shows_its_store_namespace_and_mode_and_no_password(tmp_path):
    file = write_policies(tmp_path / "p.json", {}, namespace="shop")
    store = f"127.0.0.1:{free_port()}/1"
    env = {
        "LIMITGATE_STORE": f"redis://me:s3cret@{store}?socket_timeout=1",
        "LIMITGATE_MODE": "off",
    }
    for more, url, mode in ({}, "default", "enforce"), (env, f"redis://{store}", "off"):
        with Gate(file, "--forward-auth", workers=1, env=more) as gate:
            assert f'store {url}, namespace "shop", mode {mode}.' in gate.output()
            assert gate.metrics()[
                f'config_info{{store="{url}",store_namespace="shop",mode="{mode}"}}'
            ]
            assert "s3cret" not in gate.output() + str(gate.status())


def test_options_come_from_the_environment_and_the_command_line_wins(tmp_path, backend):
    port, admin, second = free_port(), free_port(), f"http://127.0.0.2:{backend.port}"
    options = {"LISTEN": f":{port}", "ADMIN": f":{admin}", "WORKERS": "3", "WATCH": "true"}
    options |= {"UPSTREAM": f"{backend.url}, {second}", "MAX_CONNECTIONS": "77", "DRAIN_DELAY": "0"}
    env = {f"LIMITGATE_{name}": value for name, value in options.items()}
    file = write_policies(tmp_path / "p.json", {})
    with Process(*LIMITGATE, "serve", file, "--workers", 1, env=env, port=port):
        assert fetch(port).status == 200
        backends = fetch(admin, "/status.json").json()["backends"]
        assert [each["url"] for each in backends] == [backend.url, second]
        assert b"\nlimitgate_connections_limit 77\n" in fetch(admin, "/metrics").body


def test_the_alerts_fire_for_a_sick_gate_and_not_for_a_sound_one(tmp_path):
    def alerts(expected, **series):
        given = [{"series": name, "values": values} for name, values in series.items()]
        samples = [{"labels": f'{{alertname="Limitgate{name}"}}', "value": 1} for name in expected]
        firing = 'count by (alertname) (ALERTS{alertstate="firing"})'
        check = {"expr": firing, "eval_time": "30m", "exp_samples": samples}
        return {"interval": "1m", "input_series": given, "promql_expr_test": [check]}

    def of(name, labels="", instance="a"):
        return f'limitgate_{name}{{job="gate",instance="{instance}",{labels}}}'

    flat, rising, one = "0+0x30", "0+600x30", "1+0x30"
    sound = {
        'up{job="gate",instance="a"}': one,
        'up{job="other",instance="x"}': flat,
        of("workers"): one,
        of("workers", instance="b"): one,
        of("policy_info", 'hash="1"'): one,
        of("policy_info", 'hash="1"', "b"): one,
        of("config_info", 'store="default",mode="enforce"'): one,
        of("config_info", 'store="default",mode="enforce"', "b"): one,
        of("backend_up"): one,
        of("store_up"): one,
        of("responses_total", 'status="200"'): rising,
        of("responses_total", 'status="502"'): flat,
        of("requests_total", 'policy="p",outcome="allowed"'): rising,
        of("requests_total", 'policy="p",outcome="limited"'): flat,
        of("backend_response_seconds_bucket", 'le="1"'): rising,
        of("backend_response_seconds_bucket", 'le="5"'): rising,
        of("backend_response_seconds_bucket", 'le="+Inf"'): rising,
    }
    for name in (
        "reload_failures",
        "evictions",
        "connections_shed",
        "worker_restarts",
        "log_lines_dropped",
    ):
        sound[of(f"{name}_total")] = flat
    sick = {name: rising if values == flat else values for name, values in sound.items()}
    sick |= dict.fromkeys(['up{job="gate",instance="a"}', of("backend_up"), of("store_up")], flat)
    sick[of("backend_response_seconds_bucket", 'le="1"')] = flat
    sick[of("policy_info", 'hash="2"', "b")] = one
    sick[of("config_info", 'store="default",mode="off"', "c")] = sick[of("workers", "", "c")] = one
    every = re.findall(r"alert: Limitgate(\w+)", ALERTS.read_text())
    tests = {"rule_files": [str(ALERTS)], "tests": [alerts([], **sound), alerts(every, **sick)]}
    odd = 'count by (instance) (ALERTS{alertname="LimitgateConfigDiffers"})'
    named = [{"labels": '{instance="c"}', "value": 1}]
    tests["tests"][1]["promql_expr_test"] += [
        {"expr": odd, "eval_time": "30m", "exp_samples": named}
    ]
    (tmp_path / "tests.yaml").write_text(json.dumps(tests))
    promtool("check", "rules", ALERTS)
    promtool("test", "rules", tmp_path / "tests.yaml")


def test_the_deployment_files_use_options_and_policies_that_exist():
    known = {option.envvar for option in serve.params} | {"LIMITGATE_STORE", "LIMITGATE_BUILD"}
    for path in (ROOT / "Dockerfile", *(ROOT / "deploy").iterdir()):
        assert set(re.findall(r"LIMITGATE_\w+", path.read_text())) <= known
    manifest = (ROOT / "deploy/kubernetes.yaml").read_text()
    policies = textwrap.dedent(re.search(r"(?s)policies.json: \|\n(.*?)\n---", manifest)[1])
    assert parse(policies.encode(), "policies.json").policies


def test_the_monitor_takes_a_health_check_with_or_without_a_proxy_header(start_gate):
    options = ["--proxy-protocol", "--monitor", f":{(port := free_port())}"]
    start_gate({}, options=options, workers=1, trusted_proxies=["127.0.0.1"])
    version_2 = b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0"
    for header in b"", b"PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\n", version_2:
        with socket.create_connection(("127.0.0.1", port)) as check:
            check.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for piece in header[:3], header[3:], b"GET /ready HTTP/1.0\r\n\r\n":
                check.sendall(piece)
            assert check.recv(12) == b"HTTP/1.1 200"
