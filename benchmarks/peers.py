"""Beside the fastest peers: one that gives every figure of a decision, and two ASGI middlewares.

All but the last count in one process's memory, and neither middleware sends rate headers.
"""

import itertools
import multiprocessing
from collections.abc import Iterator
from typing import Any

import ratelimit
import rust_py_rate_limit
import traffik
from ratelimit.backends.simple import MemoryBackend
from traffik.backends.inmemory import InMemoryBackend
from traffik.backends.multiprocess import MultiProcessInMemoryBackend
from traffik.middleware import ThrottleMiddleware

from benchmarks import calling, decisions
from benchmarks.calling import LOOP, Visit
from benchmarks.decisions import MANY_KEYS, PLENTY
from benchmarks.harness import Batch, Row, added, micros, targets
from benchmarks.middleware import fastapi_app
from limitgate import Limiter
from limitgate.asgi import RateLimitMiddleware

CLIENTS = [Visit(peer=f"198.18.{number // 256}.{number % 256}") for number in range(1000)]


def checks(keys: list[str]) -> Batch:
    limiter, cycle = rust_py_rate_limit.RateLimiter(PLENTY, 86_400), itertools.cycle(keys)

    def batch(size: int) -> None:
        for key in itertools.islice(cycle, size):
            found = limiter.check(key)
            figures = (
                found["allowed"],
                found["remaining"],
                found["reset_after_seconds"],
                found["retry_after_seconds"],
            )
        assert figures[0]

    return batch


def decision(name: str, keys: list[str], *goals: float) -> Row:
    ours = decisions.ours(Limiter(f"{PLENTY}/day", name=name), itertools.cycle(keys))
    theirs = checks(keys)
    ours(len(keys)), theirs(len(keys))
    return decisions.row(f"{name}; beside rust-py-rate-limit", ours, theirs, *goals)


async def address(scope: Any) -> tuple[str, str]:
    """The cheapest way to name a client that asgi-ratelimit allows."""
    return scope["client"][0], "default"


def behind_traffik(backend: Any) -> Any:
    LOOP.run_until_complete(backend.initialize())
    throttle = traffik.HTTPThrottle(uid=backend.namespace, rate=f"{PLENTY}/min")
    app = fastapi_app()
    app.add_middleware(ThrottleMiddleware, [throttle], backend)
    return app


def middlewares() -> Iterator[Row]:
    rules = {"/": [ratelimit.Rule(minute=PLENTY)]}
    multiprocessing.set_start_method("fork", force=True)  # traffik asks for this.
    shared = MultiProcessInMemoryBackend(namespace="shared")
    peers = {
        "asgi-ratelimit": ratelimit.RateLimitMiddleware(
            fastapi_app(), address, MemoryBackend(), rules
        ),
        "traffik in memory": behind_traffik(InMemoryBackend(namespace="own")),
        "traffik in shared memory": behind_traffik(shared),
    }
    ours = {
        algorithm: RateLimitMiddleware(fastapi_app(), limit=PLENTY, algorithm=algorithm)
        for algorithm in ("fixed-window", "concurrency")
    }
    others = peers | {"bare": fastapi_app()}
    cost = added(
        {name: calling.asgi(app, CLIENTS) for name, app in ours.items()}
        | {name: calling.asgi(app, CLIENTS, limited=False) for name, app in others.items()}
    )
    LOOP.run_until_complete(shared.close())
    plain, slots = cost["fixed-window"], cost["concurrency"]
    for name in peers:
        goals = targets(1.2, 2) if name == "asgi-ratelimit" else []
        title = f"ASGI, FastAPI, 1,000 clients; beside {name}"
        yield Row(title, micros(plain), micros(cost[name]), cost[name] / plain, *goals)
    title = "The same under `concurrency`, against a plain policy"
    yield Row(title, micros(slots), micros(plain), slots / plain, *targets(2.5, 1.5), at_most=True)


def run() -> Iterator[Row]:
    yield decision("`hit`, one key", ["user-42"], *targets(1.2, 2))
    yield decision("`hit`, 100,000 keys", MANY_KEYS)
    yield from middlewares()
