"""Two processes that do nothing but decide, in one table, against one such process."""

import contextlib
import itertools
import multiprocessing
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.decisions import PLENTY
from benchmarks.harness import Row, micros, targets
from limitgate import Limiter

DURATION_S = 0.2
ROUNDS = 7
FORK = multiprocessing.get_context("fork")
KEYS = [[f"{process}-{number}" for number in range(1000)] for process in "ab"]

#: Works until a deadline. Gives how many decisions it made, and their p99 if it timed them.
Work = Callable[[Limiter, float], tuple[int, float]]


def hits(keys: list[str], limiter: Limiter, deadline: float) -> tuple[int, float]:
    count = 0
    while time.perf_counter() < deadline:
        for key in keys:
            limiter.hit(key)
        count += len(keys)
    return count, 0


def timed_hits(keys: list[str], limiter: Limiter, deadline: float) -> tuple[int, float]:
    times, clock = [], time.perf_counter
    for key in itertools.cycle(keys):
        if (start := clock()) >= deadline:
            break
        limiter.hit(key)
        times.append(clock() - start)
    return len(times), statistics.quantiles(times, n=100)[98] * 1e6


def busy_threads(limiter: Limiter, deadline: float) -> tuple[int, float]:
    """Four threads whose handlers compute for a millisecond, holding the GIL."""
    counts = []

    def serve() -> None:
        while time.perf_counter() < deadline:
            counts.append(limiter.hit("hot").allowed)
            until = time.perf_counter() + 0.001
            while time.perf_counter() < until:
                pass

    with contextlib.ExitStack() as stack:
        for _ in range(4):
            (thread := threading.Thread(target=serve)).start()
            stack.callback(thread.join)
    return len(counts), 0


def together(limiter: Limiter, *works: Work) -> tuple[float, float]:
    """The decisions a second of all, and the highest p99."""
    results, ready = FORK.SimpleQueue(), FORK.Barrier(len(works))

    def run_one(work: Work) -> None:
        ready.wait()
        results.put(work(limiter, time.perf_counter() + DURATION_S))

    before = allowed(limiter)
    processes = [FORK.Process(target=run_one, args=(work,)) for work in works]
    for process in processes:
        process.start()
    counts, tails = zip(*(results.get() for _ in processes), strict=True)
    for process in processes:
        process.join()
    assert allowed(limiter) - before == sum(counts)
    return sum(counts) / DURATION_S, max(tails)


def allowed(limiter: Limiter) -> int:
    keys = ["hot", *KEYS[0], *KEYS[1]]
    return sum(PLENTY - limiter.peek(key).remaining for key in keys)


def run() -> Iterator[Row]:
    limiter = Limiter(f"{PLENTY}/day")
    hot = ["hot"] * 1000
    for name, keys, goals in [
        ("Each on its own keys", KEYS, targets(1.1, 1.6)),
        ("Both on one key", [hot, hot], []),
    ]:
        works = [partial(hits, each) for each in keys]
        rounds = [
            (together(limiter, *works)[0], together(limiter, works[0])[0]) for _ in range(ROUNDS)
        ]
        two, one = map(statistics.median, zip(*rounds, strict=True))
        tail = together(limiter, *(partial(timed_hits, each) for each in keys))[1]
        yield Row(name, f"{two:,.0f}/s, p99 {micros(tail)}", f"{one:,.0f}/s", two / one, *goals)
    tail = together(limiter, partial(timed_hits, hot), busy_threads)[1]
    yield Row("One process, beside another with four busy threads", f"p99 {micros(tail)}")
