"""Real gates on a real Redis."""

import re
import signal

import pytest

from limitgate import Policy
from tests.support.gates import Gate, cli, write_policies
from tests.support.redis import Redis
from tests.support.servers import Process, fetch, free_port, in_parallel, need, tally, wait_until


def test_two_gates_admit_exactly_the_limit_between_them(tmp_path, backend):
    files = [write_policies(tmp_path / f"{n}.json", {"limit": 100}, store_timeout=10) for n in "ab"]
    with Redis() as redis:
        options = {"env": {"LIMITGATE_STORE": redis.url}}
        with (
            Gate(files[0], "--upstream", backend.url, **options) as first,
            Gate(files[1], "--upstream", backend.url, **options) as second,
        ):
            pairs = in_parallel(300, lambda: [fetch(first.port), fetch(second.port)])
            counted = [
                gate.requests("p0", "allowed") + gate.requests("p0", "limited")
                for gate in (first, second)
            ]
    assert tally(response for pair in pairs for response in pair) == {200: 100, 429: 500}
    assert counted == [300, 300]


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGSTOP])
def test_an_outage_under_load_fails_no_request(start_gate, stop):
    with Redis() as redis:
        policies = {"limit": 10**9}, {"path": "/few", "limit": 20}
        gate = start_gate(*policies, store=redis.url, exempt="/health", store_timeout=2)
        with Process(need("wrk"), "-t1", "-c16", "-d60s", "--timeout", "20s", gate.url) as wrk:
            wait_until(lambda: gate.requests("p0", "allowed") > 100)
            redis.send_signal(stop)
            assert gate.statuses("/health") == [200]
            assert tally(in_parallel(100, lambda: fetch(gate.port, "/few"))) == {200: 20, 429: 80}
            wrk.send_signal(signal.SIGINT)
            wrk.wait()
    assert not re.search("Non-2xx|Socket errors", wrk.output())
    assert gate.metrics()["store_errors_total"] > 100
    assert 1 <= gate.output().count("Until it is back, this host counts on its own") <= 6


def test_a_command_during_an_outage_holds_up_no_payment(start_gate):
    with Redis() as redis:
        gate = start_gate({"limit": 9}, store=redis.url, store_timeout=0.5, workers=1)
        assert gate.statuses("/") == [200]
        redis.send_signal(signal.SIGSTOP)
        assert gate.statuses("/", "/", "/") == [200] * 3
        assert cli("top", gate.file).returncode == 0
        redis.send_signal(signal.SIGCONT)
        other_host = redis.observer([Policy("p0", 9, 60)])
        wait_until(lambda: other_host.peek("127.0.0.1").remaining == 5)


def test_a_body_goes_on_after_a_decision_that_came_later(start_gate):
    with Redis() as redis:
        gate = start_gate({"limit": 9}, store=redis.url, store_timeout=10, workers=1)
        assert fetch(gate.port).status == 200  # It leaves a backend connection to be reused.
        assert fetch(gate.port, method="POST", body=b"abc").status == 200


@pytest.mark.parametrize(
    ("login", "cause"), [(":hunter2", "user and password"), ("app:right", "(in TIME)")]
)
def test_a_gate_does_not_start_on_a_redis_that_turns_it_away(tmp_path, login, cause):
    with Redis(password="right") as redis:
        redis.do("ACL", "SETUSER", "app", "on", ">right", "~*", "+@all", "-time")
        file = write_policies(
            tmp_path / "p.json", {}, store=f"redis://{login}@127.0.0.1:{redis.port}"
        )
        done = cli("serve", file, "--forward-auth", "--listen", f"127.0.0.1:{free_port()}")
    assert done.returncode == 1
    assert cause in done.stderr
    assert "hunter2" not in done.stderr


def test_an_idle_gate_tells_whether_redis_is_up_and_starts_without_it(start_gate):
    port = free_port()
    gate = start_gate({}, store=f"redis://127.0.0.1:{port}", workers=1)
    assert gate.metrics()["store_up"] == 0
    with Redis(port=port):
        wait_until(lambda: gate.metrics()["store_up"] == 1)
    wait_until(lambda: gate.metrics()["store_up"] == 0)
