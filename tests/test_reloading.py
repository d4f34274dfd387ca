"""Limiters that follow a file."""

import json
import os

import pytest

from limitgate import Limiter, PolicyError
from tests.support.adapters import A, WsgiAdapter
from tests.support.gates import cli, write_policies
from tests.support.servers import python

RATES = ["fixed-window", "sliding-window", "token-bucket"]


@pytest.fixture
def as_a_server(monkeypatch):
    """A test run's limiters publish nothing."""
    monkeypatch.setattr("limitgate._core.process.process.is_isolated", False)


@pytest.fixture
def follow(tmp_path, store, clock):
    """Gives a limiter on one policy, and a function that reloads it with other fields."""

    def start(**fields):
        file = write_policies(tmp_path / "p.json", fields)
        limiter = Limiter.from_file(file, clock=clock, **store)

        def reload(**changed):
            write_policies(file, fields | changed)
            limiter.reload()

        return limiter, reload

    return start


def test_a_lowered_limit_keeps_usage_and_the_window(follow, clock):
    limiter, reload = follow(limit=5, window=60)
    limiter.hit("k", cost=4)
    reload(limit=2)
    clock.advance(10)
    decision = limiter.hit("k")
    assert (decision.allowed, decision.limit, decision.remaining, decision.retry_after) == (
        False,
        2,
        0,
        50,
    )
    reload(limit=5)
    assert limiter.peek("k").remaining == 1


@pytest.mark.parametrize("algorithm", RATES)
def test_a_much_lower_limit_makes_no_debt(follow, clock, algorithm):
    limiter, reload = follow(limit=1000, window=60, algorithm=algorithm)
    limiter.hit("k", cost=1000)
    reload(limit=2)
    wait = limiter.hit("k").retry_after
    assert 0 < wait <= 120
    clock.advance(wait)
    assert limiter.hit("k")


@pytest.mark.parametrize("algorithm", RATES)
def test_a_live_counter_takes_a_new_window(follow, clock, algorithm):
    limiter, reload = follow(limit=1, window=60, algorithm=algorithm)
    limiter.hit("k")
    reload(window=3600)
    assert limiter.hit("k").retry_after >= 3600
    clock.advance(1000)
    assert not limiter.hit("k")
    reload(window=10)
    clock.advance(20)
    assert limiter.hit("k")


def test_a_policy_that_code_applies_outlives_a_reload_that_drops_it(tmp_path, caplog):
    limiter = Limiter.from_file(
        file := write_policies(tmp_path / "p.json", {"name": "old", "limit": 3})
    )
    limiter.hit("k")
    for policies in ([{"name": "old", "limit": 5}, {}], [{}, {}]):
        write_policies(file, *policies)
        limiter.reload()
        limiter.hit("k")
    assert limiter.hit("k", "old").remaining == 1
    assert 'A reload removed the policy "old"' in caplog.text


@pytest.mark.usefixtures("as_a_server")
def test_the_command_reloads_running_middleware(tmp_path):
    file = write_policies(tmp_path / "p.json", {"limit": 2})
    adapter = WsgiAdapter(limiter=Limiter.from_file(file))
    assert adapter.statuses(*"///") == [200, 200, 429]
    write_policies(file, {"limit": 3}, headers=["draft-7"])
    assert json.loads(cli("reload", "p.json", "--json", cwd=tmp_path).stdout)["version"] == 2
    assert adapter.send()["RateLimit"].startswith("limit=3, remaining=0")
    write_policies(file, {"limit": 9}, deny={"ip": [A]})
    cli("reload", file)
    assert adapter.statuses("/") == [403]


def test_the_command_says_when_nothing_runs(tmp_path, runtime_dir):
    done = cli("reload", write_policies(tmp_path / "p.json", {}))
    assert done.returncode == 1
    assert "no process of this user is running on" in done.stderr
    assert not os.listdir(runtime_dir)


def test_with_an_invalid_file_only_a_sibling_may_start(tmp_path):
    file = write_policies(tmp_path / "p.json", {"limit": 7})
    code = """
        import os, subprocess, sys
        from limitgate import Limiter
        running = Limiter.from_file(sys.argv[1])
        open(sys.argv[1], "w").write("{")
        if not os.fork():
            print(Limiter.from_file(sys.argv[1]).hit("k").limit, flush=True)
            os._exit(0)
        os.wait()
        stranger = f"import limitgate; limitgate.Limiter.from_file({sys.argv[1]!r})"
        done = subprocess.run([sys.executable, "-c", stranger, "other"], capture_output=True)
        print(b"not valid JSON" in done.stderr)
    """
    assert python(code, file).split() == ["7", "True"]
    with pytest.raises(PolicyError, match="not valid JSON"):
        Limiter.from_file(file)


@pytest.mark.usefixtures("as_a_server")
def test_a_start_that_fails_publishes_nothing(tmp_path):
    file = write_policies(tmp_path / "p.json", {"limit": 9})
    running = Limiter.from_file(file)
    write_policies(file, {}, store=f"rediss://localhost?ssl_ca_certs={tmp_path}/missing")
    with pytest.raises(PolicyError, match="certificates"):
        Limiter.from_file(file)
    assert running.hit("k").limit == 9
