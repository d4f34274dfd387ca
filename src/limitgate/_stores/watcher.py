"""The thread that finds out when Redis is back, and pays what this host owes it."""

import math
import threading
import time
import weakref
from functools import partial
from typing import Final

from limitgate._core.logs import log
from limitgate._core.process import ForkLocal
from limitgate._stores.blocking import in_background, run_blocking
from limitgate._stores.fallback import Fallback, has_run
from limitgate._stores.health import Health
from limitgate._stores.redis.client import RedisClient

_WATCH_EVERY_S: Final = 0.5
_PAY_EVERY_S: Final = 0.02
# A store that is down and owed nothing is left alone once nobody has used it for this long.
_UNUSED_AFTER_S: Final = 60.0


class Watcher:
    def __init__(self, remote: RedisClient, fallback: Fallback, health: Health) -> None:
        self._remote = remote
        self._fallback = fallback
        self._health = health
        self._thread = ForkLocal(_Thread)
        self._used_at = -math.inf
        #: Whether to watch even while all is well and no request comes.
        self.is_monitored = False

    def note_use(self) -> None:
        self._used_at = time.monotonic()

    def wake(self) -> None:
        self.note_use()
        self._thread.get().wake(self)

    def _probe_and_pay(self) -> bool:
        """Try the servers that are down, and pay the others. Tells whether all of that worked."""
        failure = self._remote.watch(self.is_monitored)
        for payments in self._fallback.all_payments() if self._fallback.has_debts() else ():
            run_blocking(self._remote.perform(payments))
            self._fallback.take_receipts(payments)
            if failures := [job.items[0].failure for job in payments if not has_run(job)]:
                failure = failures[0]
                if len(failures) == len(payments):
                    break
        if failure is not None:
            self._health.report(failure, 0)
        return failure is None

    def _is_needed(self, is_well: bool) -> bool:
        if self.is_monitored or self._fallback.has_debts():
            return True
        if is_well:
            return self._remote.needs_watching
        return time.monotonic() - self._used_at < _UNUSED_AFTER_S


class _Thread:
    """Runs while its watcher needs it, and does not keep it alive."""

    def __init__(self) -> None:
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
