"""`Limiter.close`. The collector is off in these, as closing must not wait for it."""

import asyncio

import pytest
from flask import Flask

import limitgate
from limitgate import Limiter, Policy
from limitgate._engine.server_records import published
from limitgate.flask import rate_limit
from limitgate.wsgi import RateLimitMiddleware
from tests.support.gates import write_policies
from tests.support.servers import free_port, python

PRELUDE = """
import asyncio, gc, os, sys, threading, time
from limitgate import Limiter
from limitgate._stores.shm import locks
gc.disable()

def held():
    with open("/proc/self/maps") as maps:
        mapped = sum(os.environ["LIMITGATE_RUNTIME_DIR"] in line for line in maps)
    return mapped, len(os.listdir("/proc/self/fd")), threading.active_count()

async def main():
    Limiter("1/hour", name="what a server opens once").close()
    before = held()
    limiter = MAKE
    limiter.hit("k"), await limiter.ahit("k"), limiter.metrics()
    assert held() != before
    limiter.close()
    for _ in range(1000):
        if held() != before:
            await asyncio.sleep(0.02)
    print(held() == before or (before, held()))

asyncio.run(main())
"""


@pytest.mark.parametrize("kind", ["default", "flock", "file", "policy file", "redis", "outage"])
def test_it_frees_mappings_descriptors_and_threads(kind, runtime_dir, tmp_path, shared_redis):
    make = {
        "default": "Limiter('5/hour')",
        "flock": "setattr(locks, 'HAS_MUTEX', False) or Limiter('5/hour', store='shm://a')",
        "file": f"Limiter('5/hour', store='file://{runtime_dir}/disk', capacity=9)",
        "policy file": f"Limiter.from_file('{write_policies(tmp_path / 'p.json', {})}')",
        "redis": f"Limiter('5/hour', store='{shared_redis.url}')",
        "outage": f"Limiter('5/hour', store='redis://127.0.0.1:{free_port()}')",
    }[kind]
    assert python(PRELUDE.replace("MAKE", make)) == "True"


def test_counts_stay_and_an_equal_limiter_goes_on():
    code = """
        from limitgate import Limiter
        def make():
            return Limiter("5/hour", name="api")
        first, second = make(), make()
        print(first.hit("k").remaining)
        first.close()
        print(second.hit("k").remaining)
        second.close()
        print(make().hit("k").remaining)
    """
    assert python(code).split() == ["4", "3", "2"]


def test_every_call_then_says_so(make):
    limiter = make([Policy("closing", 5, 60)])
    limiter.close()
    limiter.close()
    calls = [limiter.hit, limiter.peek, limiter.usage, limiter.reset, limiter.acquire]
    calls += [limiter.reserve, lambda key: limiter.ban(key, 1), lambda _: limiter.metrics()]
    calls += [lambda key: asyncio.run(limiter.ahit(key)), lambda _: limiter.reload()]
    for call in calls:
        with pytest.raises(RuntimeError, match="limiter is closed"):
            call("k")
    assert "closing" in repr(limiter) and "closing" not in limitgate.metrics()


def test_a_hold_that_is_open_still_releases_its_slot(make, store):
    if store["store"] == "memory://":
        store["store"] = "shm://closing"
    first, second = (make([Policy("p", 1, 60, algorithm="concurrency")]) for _ in range(2))
    with first.reserve("k"):
        first.close()
        assert not second.peek("k")
    assert second.peek("k")


def test_a_closed_limiter_no_longer_uses_its_file(tmp_path, monkeypatch):
    monkeypatch.setattr("limitgate._core.process.process.is_isolated", False)
    limiter = Limiter.from_file(write_policies(tmp_path / "p.json", {}))
    assert len(published()) == 1
    limiter.close()
    assert published() == []


def test_it_closes_the_route_limits_under_its_middleware():
    app, limiter = Flask(__name__), Limiter("5/hour")
    app.get("/")(rate_limit("2/hour", name="under-it")(lambda: "ok"))
    app.wsgi_app = RateLimitMiddleware(app.wsgi_app, limiter=limiter)
    assert app.test_client().get("/").status_code == 200
    assert "under-it" in limitgate.metrics()
    limiter.close()
    assert "under-it" not in limitgate.metrics()
    with pytest.raises(RuntimeError, match="limiter is closed"):
        app.test_client().get("/")
