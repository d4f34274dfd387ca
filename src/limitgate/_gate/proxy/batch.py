"""The work of one turn of the loop, in three phases: all reads, all logic, all writes.

System calls in between would evict the logic from the processor's caches on every request, and
would wake the other processes once for each message instead of once for all.
"""

import asyncio

from limitgate._core.logs import log


class Job:
    """A connection or its transport, which does its work when a batch comes to it."""

    #: Whether it will advance in the next batch.
    is_due: bool

    def advance(self) -> None:
        """Do all the logic that can be done now."""
        raise NotImplementedError

    def flush(self) -> None:
        """Make the deferred system calls."""
        raise NotImplementedError

    def abort(self) -> None:
        raise NotImplementedError


class Batch:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.due: list[Job] = []
        self._writers: list[Job] = []
        self.in_logic = False
        self._is_scheduled = False

    def advance_soon(self, job: Job) -> None:
        if not job.is_due:
            job.is_due = True
            self.due.append(job)
            self._schedule()

    def flush_soon(self, job: Job) -> None:
        self._writers.append(job)
        self._schedule()

    def begin(self) -> None:
        """The caller will read and then call `run`, so the loop need not."""
        self._is_scheduled = True

    def run(self) -> None:
        self._is_scheduled = self.in_logic = True
        self._run_jobs(self.due)
        self.in_logic = False
        self._run_jobs(self._writers)
        self._is_scheduled = False
        if self.due or self._writers:
            self._schedule()

    def _run_jobs(self, jobs: list[Job]) -> None:
        """Those that are added meanwhile wait for the next batch."""
        count = len(jobs)
        for index in range(count):
            job = jobs[index]
            try:
                if self.in_logic:
                    job.is_due = False
                    job.advance()
                else:
                    job.flush()
            except Exception:
                log.exception("A connection failed, and is closed.")
                job.abort()
        del jobs[:count]

    def _schedule(self) -> None:
        if not self._is_scheduled:
            self._is_scheduled = True
            self.loop.call_soon(self.run)
