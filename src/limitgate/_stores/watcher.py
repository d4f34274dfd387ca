"""The thread that finds out when a remote store is back, and pays what this host owes it."""

import math
import os
import threading
import time
import weakref
from functools import partial
from typing import Final

from limitgate._core.logs import log
from limitgate._stores.blocking import in_background, run_blocking
from limitgate._stores.health import Health
from limitgate._stores.ledger import Ledger
from limitgate._stores.remote import RAN, Remote

_WATCH_EVERY_S: Final = 0.5
_PAY_EVERY_S: Final = 0.02
# A store that is down and owed nothing is left alone once nobody has used it for this long.
_UNUSED_AFTER_S: Final = 60.0
# A payment may wait for a connection and follow redirections. Only then is its payer given up.
_TIMEOUTS_A_PAYMENT: Final = 12

_may_watch = True


def leave_debts_to_others() -> None:
    """For a process that is about to end. Cut off in a payment, it would hold up all the others."""
    global _may_watch
    _may_watch = False


class Watcher:
    def __init__(self, remote: Remote, ledger: Ledger, health: Health) -> None:
        self._remote = remote
        self._ledger = ledger
        self._health = health
        self._thread = _Thread()
        self._used_at = -math.inf
        #: Whether to watch even while all is well and no request comes.
        self.is_monitored = False

    def note_use(self) -> None:
        self._used_at = time.monotonic()

    def wake(self) -> None:
        if not _may_watch:
            return
        self.note_use()
        if self._thread.pid != os.getpid():  # A forked child has none of its parent's threads.
            self._thread = _Thread()
        self._thread.wake(self)

    def _tend(self) -> bool:
        """Try the servers that are down, and pay the others. Tells whether all of that worked."""
        failure = self._remote.watch(self.is_monitored)
        for claim in self._ledger.claims(_TIMEOUTS_A_PAYMENT * self._remote.timeout_s):
            run_blocking(self._remote.perform(claim.jobs))
            self._ledger.close(claim)
            failures = [job.items[0].failure for job in claim.jobs if job.items[0].fate != RAN]
            if failures:
                failure = failures[0]
                if len(failures) == len(claim.jobs):
                    break
        if failure is not None:
            self._health.report(failure, 0)
        return failure is None

    def _has_cause(self, is_well: bool) -> bool:
        if self.is_monitored or self._ledger.has_debts():
            return True
        if is_well:
            return self._remote.needs_watching
        return time.monotonic() - self._used_at < _UNUSED_AFTER_S


class _Thread:
    """Runs while its watcher has cause, and does not keep it alive."""

    def __init__(self) -> None:
        self.pid = os.getpid()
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
                is_well = watcher._tend()
            except Exception:
                log.exception("The store's watcher failed.")
                is_well = False
            goes_on, has_debts = watcher._has_cause(is_well), watcher._ledger.has_debts()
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
