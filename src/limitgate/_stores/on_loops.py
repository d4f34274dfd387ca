"""Waiting for a remote store on an event loop, without blocking it."""

import contextlib
import math
import socket
import weakref
from asyncio import AbstractEventLoop, Future
from collections.abc import Callable, Generator
from functools import partial
from typing import Any

from limitgate._core.charges import Verdict
from limitgate._core.native import monotonic
from limitgate._stores.blocking import block
from limitgate._stores.remote import Job, Perform, Steps, Wait


class Alarm:
    """Has an asyncio loop call `ring` when a wait is over, and perhaps earlier or again.

    To start and stop watching a socket costs as much as a round trip, so it stays watched until
    `stop`. The loop gets a descriptor of its own, as any thread may close the socket. Only the loop
    holds `ring`, so that no cycle keeps that descriptor open once the loop has closed.
    """

    def __init__(self, loop: AbstractEventLoop) -> None:
        self._loop = loop
        self._watched: Wait | None = None
        self._fd = -1
        #: When a timer will next ring.
        self._due = math.inf

    def set(self, wait: Wait, ring: Callable[[], None]) -> None:
        loop, due = self._loop, monotonic() + wait.timeout_s
        if wait is not self._watched:
            self.stop()
            try:
                self._fd = socket.dup(wait.on.fileno())
                self._close = weakref.finalize(self, socket.close, self._fd)
                self._close.atexit = False
                (loop.add_writer if wait.to_write else loop.add_reader)(self._fd, ring)
            except (NotImplementedError, OSError):  # Windows' default loop cannot watch a socket.
                self.stop()
                own = Wait(wait.on, wait.to_write).at_most(wait.timeout_s)  # For one thread only.
                loop.run_in_executor(None, block, own).add_done_callback(lambda _: ring())
                return
            self._watched = wait
        if due < self._due:
            self._due = due
            loop.call_later(wait.timeout_s, self._time_is_up, due, ring)

    def stop(self) -> None:
        if (watched := self._watched) is not None:
            (self._loop.remove_writer if watched.to_write else self._loop.remove_reader)(self._fd)
        if self._fd >= 0:
            self._close()
        self._watched, self._fd = None, -1

    def _time_is_up(self, due: float, ring: Callable[[], None]) -> None:
        if due == self._due:
            self._due = math.inf
        ring()


class LoopLane:
    """An asyncio loop's jobs. It has no task, so that cancelling the loop's tasks loses none."""

    def __init__(self, loop: AbstractEventLoop, perform: Perform) -> None:
        self.loop = loop
        self._perform = perform
        self._alarm = Alarm(loop)
        self._jobs: list[Job] = []
        self._futures: list[Future[list[Verdict]]] = []
        #: The batch under way, which is the first `_size` jobs.
        self._steps: Steps[None] | None = None
        self._size = 0

    def submit(self, job: Job) -> Future[list[Verdict]]:
        future: Future[list[Verdict]] = Future(loop=self.loop)
        if not self._jobs:
            self.loop.call_soon(self._begin)
        self._jobs.append(job)
        self._futures.append(future)
        return future

    def _begin(self) -> None:
        self._size = len(self._jobs)
        self._steps = self._perform(self._jobs.copy())
        self._advance()

    def _advance(self) -> None:
        if self._steps is None:
            self._alarm.stop()
            return
        try:
            wait = next(self._steps, None)
        except BaseException as error:
            self._deliver(error)
            if not isinstance(error, Exception):
                raise
            return
        if wait is None:
            self._deliver(None)
        else:
            self._alarm.set(wait, self._advance)

    def _deliver(self, error: BaseException | None) -> None:
        self._steps = None
        for index in range(self._size):
            job, future = self._jobs[index], self._futures[index]
            if future.cancelled():
                continue
            if (fault := error or job.error) is None:
                future.set_result(job.verdicts)
            else:
                future.set_exception(fault)
        del self._jobs[: self._size], self._futures[: self._size]
        if self._jobs:
            self.loop.call_soon(self._begin)


class TrioLater:
    """Trio has no futures. Unlike asyncio's, this one is not cancelled with a task that waits."""

    def __init__(self, job: Job) -> None:
        import trio

        self._job = job
        self._done = trio.Event()
        self._callbacks: list[Callable[[Any], object]] = []
        self._call_soon = trio.lowlevel.current_trio_token().run_sync_soon

    def finish_soon(self) -> None:
        with contextlib.suppress(RuntimeError):  # Trio has finished.
            self._call_soon(self._finish)

    def _finish(self) -> None:
        self._done.set()
        for callback in self._callbacks:
            callback(self)

    def add_done_callback(self, callback: Callable[[Any], object], /) -> None:
        if self.done():
            self._call_soon(partial(callback, self))
        else:
            self._callbacks.append(callback)

    def done(self) -> bool:
        return self._done.is_set()

    def cancelled(self) -> bool:
        return False

    def exception(self) -> BaseException | None:
        return self._job.error

    def result(self) -> list[Verdict]:
        return self._job.result()

    def __await__(self) -> Generator[Any, None, list[Verdict]]:
        yield from self._done.wait().__await__()
        return self.result()
