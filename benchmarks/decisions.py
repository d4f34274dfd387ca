"""One decision and its figures, on the default shared store, beside throttled-py in memory."""

import itertools
from collections.abc import Iterator

import throttled
import throttled.asyncio

from benchmarks.calling import LOOP
from benchmarks.harness import Batch, Row, micros, p99, race, targets
from limitgate import Limiter
from limitgate._stores.shm.layout import size_for
from tests.support.inside import snapshot

ALGORITHMS = ("fixed-window", "sliding-window", "token-bucket")
PLENTY = 10**9
TARGETS = targets(5, 10)
RATE = f"{PLENTY}/minute"
MANY_KEYS = [f"user-{number * 7919 % 100_000}" for number in range(100_000)]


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
    return throttled.Throttled(using=using, quota=throttled.per_day(limit), store=store)


def row(name: str, first: Batch, second: Batch, *targets: float, at_most: bool = False) -> Row:
    time = race({"first": first, "second": second})
    ratio = time["first"] / time["second"] if at_most else time["second"] / time["first"]
    shown = micros(time["first"], p99(first)), micros(time["second"], p99(second))
    return Row(name, *shown, ratio, *targets, at_most=at_most)


def hits(algorithm: str, keys: list[str], limit: int = PLENTY, **settings: str) -> list[Batch]:
    limiter, other = (
        Limiter(f"{limit}/day", algorithm=algorithm, **settings),
        peer(algorithm, limit),
    )
    for key in keys:
        limiter.hit(key), other.limit(key)
    return [
        ours(limiter, itertools.cycle(keys), limit > 1),
        theirs(other, itertools.cycle(keys), limit > 1),
    ]


def async_hits() -> list[Batch]:
    limiter = Limiter(RATE)
    other = throttled.asyncio.Throttled(
        using="fixed_window", quota=throttled.asyncio.per_min(PLENTY)
    )

    async def our_calls(size: int) -> None:
        for _ in range(size):
            assert (await limiter.ahit("user-42")).remaining

    async def their_calls(size: int) -> None:
        for _ in range(size):
            assert (await other.limit("user-42")).state.remaining

    return [
        lambda size, calls=calls: LOOP.run_until_complete(calls(size))
        for calls in (our_calls, their_calls)
    ]


def reservations(limiter: Limiter) -> Batch:
    def batch(size: int) -> None:
        before = limiter.peek("user-42").remaining
        for _ in range(size):
            with limiter.reserve("user-42", cost=100) as hold:
                hold.settle(1)
        assert limiter.peek("user-42").remaining == before - size

    return batch


def new_keys(capacity: int, already: int, blocked: bool = False) -> Batch:
    """With `blocked`, each key comes twice, and is refused the second time."""
    limiter = Limiter(
        "1/day" if blocked else "10/day", store=f"shm://{capacity}", capacity=capacity
    )
    keys = map("flood-{}".format, itertools.count())

    def batch(size: int) -> None:
        for key in itertools.islice(keys, size):
            assert limiter.hit(key) and not (blocked and limiter.hit(key))

    batch(already)
    assert snapshot(limiter).evictions == max(0, already - capacity)
    return batch


def run() -> Iterator[Row]:
    for algorithm in ALGORITHMS:
        yield row(f"`hit`, {algorithm}, one key", *hits(algorithm, ["user-42"]), *TARGETS)
    for algorithm in ALGORITHMS:
        yield row(
            f"`hit`, {algorithm}, 100,000 keys",
            *hits(algorithm, MANY_KEYS, store=f"shm://{algorithm}"),
            *TARGETS,
        )
    yield row("`hit`, refused", *hits("fixed-window", ["user-42"], limit=1))
    yield row("`hit`, `memory://`", *hits("fixed-window", ["user-42"], store="memory://"))
    yield row("`ahit`", *async_hits())
    batch = reservations(Limiter(f"{PLENTY}/day"))
    yield Row("`reserve` and `settle`", micros(race({"": batch})[""]))
    full, empty = new_keys(250_001, 300_000), new_keys(1_000_000, 1)
    yield row("A new key on a full table, against an empty one", full, empty, 3, 1.5, at_most=True)
    full = new_keys(250_002, 300_000, blocked=True)
    empty = new_keys(1_000_001, 1, blocked=True)
    yield row("The same, if every client is blocked", full, empty, 3, 1.5, at_most=True)
    size = (size_for(250_000) - size_for(0)) / 250_000
    yield Row("Memory for a counter", f"{size:.1f} bytes", "64 bytes", size / 64, 1, at_most=True)
