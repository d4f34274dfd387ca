"""A blocked client's requests do not reach Redis."""

import pytest


@pytest.fixture(autouse=True)
def as_in_production(monkeypatch):
    monkeypatch.setattr("limitgate._core.process.process.is_isolated", False)


@pytest.mark.parametrize("fields", [{}, {"max_wait": "2s"}])
def test_a_flood_is_refused_on_this_host(adapter, shared_redis, fields):
    client = adapter(fields)
    assert client.statuses("/", "/") == [200, 429]
    before = shared_redis.script_calls()
    assert client.statuses(*["/"] * 5) == [429] * 5
    assert shared_redis.script_calls() == before
