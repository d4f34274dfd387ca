"""Runs the Redis client's steps for threads, greenlets and event loops, many jobs to a round trip.

A few threads at a time wait for their own jobs. An asyncio loop waits for its jobs without
blocking. All other jobs go to a background thread. Whatever gathers while a loop or that thread is
busy travels together, so a job waits for at most one batch before its own.
"""

import threading
from asyncio import get_running_loop
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Final, cast

from limitgate._core import loops
from limitgate._core.charges import Charge, Verdict
from limitgate._core.process import ForkLocal
from limitgate._stores.blocking import block, in_background, run_blocking
from limitgate._stores.on_loops import LoopLane, TrioLater
from limitgate._stores.redis.script import digest
from limitgate._stores.refusal_cache import RefusalCache
from limitgate._stores.remote import DECIDE, PEEK, Item, Job, Perform

if TYPE_CHECKING:
    from limitgate._stores.base import Later

_DIRECT_CALLERS: Final = 3


class Batcher:
    """`run` is for threads and greenlets, and `start` for event loops."""

    def __init__(self, perform: Perform, refusals: RefusalCache) -> None:
        self._perform, self._refusals = perform, refusals
        self._threads = ForkLocal(lambda: _ThreadLane(perform))
        self._this_thread = threading.local()

    def run(self, operation: int, charges: Sequence[Charge]) -> list[Verdict]:
        job, lane = _job(operation, charges), self._threads.get()
        if not lane.run_directly(job):
            lane.wait_for(job)
        return job.result()

    def start(self, operation: int, charges: Sequence[Charge]) -> "Later":
        """Jobs run in the order in which a loop began them."""
        job = _job(operation, charges)
        if operation not in (DECIDE, PEEK):  # No cached refusal may overtake it.
            self._refusals.forget(charges)
        try:
            loop = get_running_loop()
        except RuntimeError:
            if not loops.on_trio():
                raise
            later = TrioLater(job)
            self._threads.get().submit(job, later.finish_soon)
            return cast("Later", later)
        lane: LoopLane | None = getattr(self._this_thread, "lane", None)
        if lane is None or lane.loop is not loop:
            lane = self._this_thread.lane = LoopLane(loop, self._perform)
        return lane.submit(job)


def _job(operation: int, charges: Sequence[Charge]) -> Job:
    return Job(operation, [Item(charge, digest(charge.key)) for charge in charges])


class _ThreadLane:
    """No caller does another's job, since a timeout or a signal may interrupt any caller."""

    def __init__(self, perform: Perform) -> None:
        self._perform = perform
        #: The jobs that their own callers are doing.
        self._direct: set[Job] = set()
        self._queue: deque[tuple[Job, Callable[[], object]]] = deque()
        self._working = threading.Lock()

    def run_directly(self, job: Job) -> bool:
        """False if enough callers are doing so."""
        if len(self._direct) >= _DIRECT_CALLERS:
            return False
        steps = self._perform([job])
        try:
            self._direct.add(job)
            for wait in steps:  # `run_blocking` would end in an exception, which is slow.
                block(wait)
        finally:
            steps.close()
            self._direct.discard(job)
        return True

    def wait_for(self, job: Job) -> None:
        done = threading.Lock()
        done.acquire()
        self.submit(job, done.release)
        done.acquire()

    def submit(self, job: Job, on_done: Callable[[], object]) -> None:
        self._queue.append((job, on_done))
        if self._working.acquire(False) and not in_background("batch", self._work):
            self._work()

    def _work(self) -> None:
        while True:
            batch = [self._queue.popleft() for _ in range(len(self._queue))]
            try:
                run_blocking(self._perform([job for job, _ in batch]))
            except Exception as error:
                for job, _ in batch:
                    job.error = error
            for _, on_done in batch:
                on_done()
            self._working.release()
            if not (self._queue and self._working.acquire(False)):
                return
