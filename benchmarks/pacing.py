"""The share of a leaky bucket's rate that callers use when they always wait, in real time.

Beside it is the fewest passes of any process, as a share of an equal split.
"""

import asyncio
import contextlib
import multiprocessing
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

from benchmarks.harness import Row
from limitgate import Limiter
from tests.support.redis import Redis

SECONDS = 3


class Case(NamedTuple):
    rate: int
    processes: int
    #: Tasks in each process. With none, one thread calls.
    tasks: int
    gives_up_s: float | None = None

    def __str__(self) -> str:
        callers = f"{self.processes} x {self.tasks} tasks" if self.tasks else "one thread"
        patience = f", which give up after {self.gives_up_s} s" if self.gives_up_s else ""
        return f"{self.rate:,} a second, {callers}{patience}"


CASES = [
    Case(10, 1, 20, 1),
    Case(100, 1, 0),
    Case(100, 1, 1),
    Case(100, 4, 50, 0.25),
    Case(1000, 1, 50),
    Case(1000, 4, 10),
]


def count_passes(case: Case, store: str, name: str, start: float) -> int:
    limiter = Limiter(f"{case.rate}/second", algorithm="leaky-bucket", store=store, name=name)
    passes = []

    async def task() -> None:
        while time.time() < start + SECONDS:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(case.gives_up_s):
                    await limiter.aacquire("k")
                passes.append(time.time())

    async def tasks() -> None:
        await asyncio.gather(*(task() for _ in range(case.tasks)))

    time.sleep(max(0, start - time.time() - 0.2))
    asyncio.run(tasks())
    while time.time() < start + SECONDS:
        limiter.acquire("k")
        passes.append(time.time())
    return sum(start <= each < start + SECONDS for each in passes)


def run() -> Iterator[Row]:
    with Redis() as redis, ProcessPoolExecutor(4, multiprocessing.get_context("fork")) as pool:
        for label, store in (("Shared memory", "shm://pacing"), ("Redis", redis.url)):
            for case in CASES:
                arguments = case, store, uuid.uuid4().hex, time.time() + 0.6
                running = [pool.submit(count_passes, *arguments) for _ in range(case.processes)]
                counts = [each.result() for each in running]
                used = sum(counts) / (case.rate * SECONDS)
                fewest = f"{min(counts) * len(counts) / sum(counts):.0%}" if counts[1:] else ""
                yield Row(f"{label}, {case}", f"{used:.1%}", fewest, used, 0.95, 0.99)
