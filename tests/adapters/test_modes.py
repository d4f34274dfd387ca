"""The `mode` of all limits, and the log of refusals."""

import json
import logging

import pytest

from limitgate import Limiter, PolicyError
from limitgate._engine import modes
from tests.support.adapters import A, B
from tests.support.metrics import requests_by_policy


def outcomes(limiter):
    return {
        outcome: count
        for counts in requests_by_policy(limiter.metrics()).values()
        for outcome, count in counts.items()
        if count
    }


@pytest.mark.parametrize(
    ("mode", "counted"), [("shadow", {"allowed": 1, "shadow_limited": 2}), ("off", {})]
)
def test_no_limit_refuses_and_the_deny_list_still_does(adapter, mode, counted):
    gate = adapter({"count": 200}, mode=mode, deny={"ip": [B]})
    sent = [gate.send() for _ in range(3)]
    assert [(each.status, "X-RateLimit-Limit" in each) for each in sent] == [(200, False)] * 3
    assert outcomes(gate.limiter) == counted
    assert gate.send(peer=B).status == 403


@pytest.mark.needs("route")
@pytest.mark.parametrize(("mode", "left"), [("shadow", 0), ("off", 1)])
def test_a_route_limit_follows_its_middleware(adapter_class, new_store, mode, left):
    own = Limiter("1/minute", key="header:X-Key", **new_store())
    under = Limiter([], mode=mode, **new_store())
    gate = adapter_class(
        adapter_class.limit(limiter=own), adapter_class.limit("1/hour"), under=under
    )
    assert gate.statuses("/", "/", headers={"X-Key": "a"}) == [200, 200]
    assert gate.statuses("/", headers=[("X-Key", "a"), ("X-Key", "b")]) == [200]
    assert own.peek("a").remaining == left


@pytest.mark.parametrize(
    ("variable", "setting", "second"),
    [(" Off ", "enforce", True), ("enforce", "off", False), ("", "off", True)],
)
def test_the_environment_overrides_the_setting(monkeypatch, variable, setting, second):
    monkeypatch.setenv("LIMITGATE_MODE", variable)
    limiter = Limiter("1/minute", mode=setting)
    assert [limiter.hit("k").allowed for _ in "ab"] == [True, second]


def test_a_misspelt_mode_is_refused(monkeypatch):
    monkeypatch.setenv("LIMITGATE_MODE", "shadw")
    with pytest.raises(PolicyError, match=r'LIMITGATE_MODE: .*"shadow"'):
        Limiter("1/minute")


@pytest.mark.parametrize("algorithm", ["fixed-window", "token-bucket", "concurrency"])
def test_off_needs_no_store(algorithm):
    down = {"store": "redis://127.0.0.1:1", "on_store_error": "deny"}
    limiter = Limiter("1/minute", algorithm=algorithm, mode="off", **down)
    with limiter.reserve("k", cost=5) as hold:
        hold.refund()
    assert limiter.hit("k", cost=5).remaining == 1


def test_a_reload_changes_the_mode_and_keeps_the_counts(tmp_path, logged):
    def write(mode):
        policies = [{"name": "all", "limit": 1, "window": 60}]
        (path := tmp_path / "policies.json").write_text(
            json.dumps({"mode": mode, "policies": policies})
        )
        return path

    modes.log_start.cache_clear()
    limiter, allowed = Limiter.from_file(write("shadow")), []
    for mode in ("shadow", "enforce", "off", "enforce"):
        write(mode)
        limiter.reload()
        allowed.append(limiter.hit(A).allowed)
    assert allowed == [True, False, True, False]
    assert [each.args[0] for each in logged()] == ["shadow", "enforce", "off", "enforce"]


def test_refusals_are_logged_on_request_and_without_their_key(adapter, caplog):
    def records():
        return [each for each in caplog.records if each.name == "limitgate.refusals"]

    gate = adapter(
        {"name": "trial", "mode": "shadow"}, {"name": "real", "limit": 2}, deny={"ip": [B]}
    )
    caplog.set_level(logging.INFO)
    gate.send(peer=B)
    assert not records()
    caplog.set_level(logging.INFO, "limitgate.refusals")
    assert gate.statuses(*["/secret"] * 3) + gate.statuses("/", peer=B) == [200, 200, 429, 403]
    found = [(each.outcome, each.policy) for each in records()]
    assert found[0] == ("shadow_limited", "trial")
    assert found[-2:] == [("limited", "real"), ("denied", None)]
    assert not [each for each in records() if "secret" in (text := str(vars(each))) or A in text]


def test_a_middleware_takes_a_rate_string(middleware, new_store):
    gate = middleware(rate="1/minute; 2/hour", path="/api", **(store := new_store()))
    assert gate.statuses("/api", "/api", "/other") == [200, 429, 200]
    store["clock"].advance(60)
    assert gate.statuses("/api") == [200]
    store["clock"].advance(60)
    assert gate.statuses("/api") == [429]
    with pytest.raises(PolicyError, match="limit"):
        middleware(rate="1/minute", limit=5)
