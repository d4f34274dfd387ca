"""One decision and its figures, on the default shared store, beside throttled-py in memory."""

import itertools
from collections.abc import Iterator

import throttled

from benchmarks.harness import Batch, Row, micros, p99, race
from limitgate import Limiter

ALGORITHMS = ("fixed-window", "sliding-window", "token-bucket")
PLENTY = 10**9


def ours(limiter: Limiter, keys: Iterator[str], allowed: bool = True) -> Batch:
    def batch(size: int) -> None:
        for key in itertools.islice(keys, size):
            decision = limiter.hit(key)
            figures = decision.allowed, decision.remaining, decision.reset_at, decision.retry_after
        assert figures[0] == allowed

    return batch


def theirs(limiter: throttled.Throttled, keys: Iterator[str], allowed: bool = True) -> Batch:
    def batch(size: int) -> None:
        for key in itertools.islice(keys, size):
            state = (result := limiter.limit(key)).state
            figures = result.limited, state.remaining, state.reset_after, state.retry_after
        assert figures[0] != allowed

    return batch


def peer(algorithm: str, limit: int, store: object = None) -> throttled.Throttled:
    store = store or throttled.store.MemoryStore(options={"MAX_SIZE": 1_000_000})
    using = algorithm.replace("-", "_")
    return throttled.Throttled(using=using, quota=throttled.per_min(limit), store=store)


def run() -> Iterator[Row]:
    for algorithm in ALGORITHMS:
        limiter = Limiter(f"{PLENTY}/minute", algorithm=algorithm)
        batches = {
            "ours": ours(limiter, itertools.repeat("user-42")),
            "peer": theirs(peer(algorithm, PLENTY), itertools.repeat("user-42")),
        }
        time = race(batches)
        shown = [micros(time[name], p99(batch)) for name, batch in batches.items()]
        yield Row(f"`hit`, {algorithm}, one key", *shown, time["peer"] / time["ours"], 2, 3)

    table = limiter.store.table
    size = len(table.memory) / table.capacity
    yield Row("Memory for a counter", f"{size:.1f} bytes", "64 bytes", size / 64, 1, at_most=True)
