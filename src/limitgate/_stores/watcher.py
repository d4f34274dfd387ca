"""Outages of Redis: reporting them, finding out when they end, and paying what is owed then."""

import logging
import math
import threading
import time
import weakref
from functools import partial
from typing import Final

from limitgate._core.logs import Notice, log
from limitgate._core.process import ForkLocal
from limitgate._stores.blocking import in_background, run_blocking
from limitgate._stores.fallback import Fallback, has_run
from limitgate._stores.redis.client import RedisClient
from limitgate._stores.remote import Failure, Job
from limitgate._stores.shm.views import TableStats

_WATCH_EVERY_S: Final = 0.5
_PAY_EVERY_S: Final = 0.02
# A store that is down and owed nothing is left alone once nobody has used it for this long.
_UNUSED_AFTER_S: Final = 60.0
_MEANWHILE: Final = {
    "local": "this host counts on its own",
    "allow": "every request is admitted",
    "deny": "limited requests get 503",
}


class Watcher:
    def __init__(self, remote: RedisClient, fallback: Fallback, stats: TableStats) -> None:
        self._remote = remote
        self._fallback = fallback
        self.stats = stats
        self._thread = ForkLocal(_Thread)
        self.used_at = -math.inf
        #: Whether to watch even while all is well and no request comes.
        self.is_monitored = False
        #: Whether this process has logged a failure, and not yet its end.
        self.is_reported_out = False
        self._log_outage = Notice("%s Until it is back, %s.", every_s=10)
        self._log_setup = Notice("%s Until that is fixed, %s.", every_s=10, level=logging.ERROR)

    def wake(self, has_reached_redis: bool = False) -> None:
        self.used_at, thread = time.monotonic(), self._thread.get()
        if has_reached_redis and not thread.has_paid and self._fallback.has_debts():
            # Python waits for this thread, so even a script that makes one call pays for all.
            thread.has_paid = in_background("pay", self._pay, daemon=False)
        thread.wake(self)

    def report(self, failure: Failure, failed_jobs: int) -> None:
        self.stats.note_failure(failed_jobs)
        self._thread.get().has_paid &= not failed_jobs
        notice = self._log_setup if failure.is_setup else self._log_outage
        self.is_reported_out |= notice.due
        notice(str(failure), _MEANWHILE[self._fallback.on_store_error])

    def report_if_back(self, jobs: list[Job]) -> None:
        """A full Redis still reads and refuses, and one shard may answer while another is out."""
        if any(item.is_applied for job in jobs for item in job.items) and self.stats.is_up():
            self.is_reported_out = False
            log.warning("Redis is back, and requests are counted there again.")

    def _probe_and_pay(self) -> bool:
        """Try the servers that are down, and pay the others. Tells whether all of that worked."""
        failure = self._remote.watch(self.is_monitored)
        if self._fallback.has_debts():
            failure = self._pay() or failure
        if failure is not None:
            self.report(failure, 0)
        return failure is None

    def _pay(self) -> Failure | None:
        failure = None
        for payments in self._fallback.all_payments():
            run_blocking(self._remote.perform(payments))
            self._fallback.take_receipts(payments)
            if failures := [job.items[0].failure for job in payments if not has_run(job)]:
                failure = failures[0]
                if len(failures) == len(payments):
                    break
        return failure

    def _is_needed(self, is_well: bool) -> bool:
        if self.is_monitored or self._fallback.has_debts():
            return True
        if is_well:
            return self._remote.needs_watching
        return time.monotonic() - self.used_at < _UNUSED_AFTER_S


class _Thread:
    """Runs while its watcher needs it, and does not keep it alive."""

    def __init__(self) -> None:
        #: Whether this process has begun to pay since one of its calls last failed.
        self.has_paid = False
        self._running = threading.Lock()
        self._wanted = threading.Event()

    def wake(self, watcher: Watcher) -> None:
        if not self._wanted.is_set():
            self._wanted.set()
        if self._running.acquire(False):
            run = partial(self._run, weakref.ref(watcher))
            if not in_background("watch", run):
                self._running.release()

    def _run(self, reference: "weakref.ref[Watcher]") -> None:
        while (watcher := reference()) is not None:
            self._wanted.clear()
            try:
                is_well = watcher._probe_and_pay()
            except Exception:
                log.exception("The store's watcher failed.")
                is_well = False
            goes_on, has_debts = watcher._is_needed(is_well), watcher._fallback.has_debts()
            del watcher
            if is_well and (has_debts or not goes_on):
                time.sleep(_PAY_EVERY_S)
                self._wanted.wait(_WATCH_EVERY_S)
            else:
                time.sleep(_WATCH_EVERY_S)
            if not goes_on:
                self._running.release()
                if not (self._wanted.is_set() and self._running.acquire(False)):
                    return
