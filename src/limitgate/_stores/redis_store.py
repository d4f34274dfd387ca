"""The Redis store, with this host to answer while Redis cannot.

Every batch passes through the host's ledger, which remembers Redis's figures, judges what Redis
could not, and notes what Redis is then owed. A thread that runs only during trouble finds out when
Redis is back, and pays.
"""

import time
from collections.abc import Sequence
from functools import partial

from limitgate._config.schema import DEFAULT_CAPACITY, Settings
from limitgate._config.store_urls import RedisUrl
from limitgate._core.charges import Charge, Rule, Verdict
from limitgate._core.errors import StoreUnavailable
from limitgate._stores.base import Clock, Keys, Stats, Store
from limitgate._stores.batcher import Batcher
from limitgate._stores.fallback import Fallback
from limitgate._stores.redis.client import RedisClient
from limitgate._stores.redis.dialer import Dialer
from limitgate._stores.redis.scanning import RedisKeys
from limitgate._stores.refusal_cache import RefusalCache
from limitgate._stores.remote import DECIDE, Job, Steps
from limitgate._stores.shm.copies import FORMAT_VERSION, NOTE_WORDS
from limitgate._stores.shm.migrate_copies import migrate
from limitgate._stores.shm.operations import record
from limitgate._stores.shm.store import LocalStore, Sharing
from limitgate._stores.shm.table import Table
from limitgate._stores.shm.views import TableStats
from limitgate._stores.watcher import Watcher


class RedisStore(Store):
    def __init__(
        self, remote: RedisClient, settings: Settings, copies: LocalStore, tallies: LocalStore
    ) -> None:
        """All of this host's users of `remote` share `copies`. `tallies` holds the metrics."""
        self.remote = remote
        self.identity = tallies.identity
        self._fallback = Fallback(copies, settings.on_store_error)
        self._copies = copies
        self._watcher = Watcher(remote, self._fallback, TableStats(tallies, copies))
        self._refusals = RefusalCache(copies, tallies)
        # Nothing refers back to this store, so its connections and watcher end when it is dropped.
        self.pipeline = _Pipeline(remote, self._fallback, tallies, self._watcher, self._refusals)
        self.batcher = self._batcher = Batcher(self.pipeline.perform, self._refusals)

    @property
    def stats(self) -> Stats:
        self._watcher.used_at = time.monotonic()
        return self._watcher.stats

    @property
    def keys(self) -> Keys:
        return RedisKeys(self.remote.dialer)

    def run(self, operation: int, charges: Sequence[Charge]) -> list[Verdict]:
        return self._batcher.run(operation, charges)

    def decide(self, charges: list[Charge]) -> list[Verdict]:
        return self._refusals.recall(charges) or self._batcher.run(DECIDE, charges)

    def recall(self, charges: list[Charge]) -> list[Verdict] | None:
        return self._refusals.recall(charges)

    def configure(self, settings: Settings) -> None:
        self.remote.dialer.set_timeout(settings.store_timeout)
        self._fallback.on_store_error = settings.on_store_error
        self._copies.configure(settings)

    def check(self, rules: list[Rule]) -> None:
        if rules and (failure := self.remote.check(rules[0])) is not None:
            if failure.is_setup:
                raise StoreUnavailable(str(failure))
            self._watcher.report(failure, 0)

    def resume(self, rules: list[Rule]) -> None:
        self._fallback.rules.update({rule.label: rule for rule in rules})
        if self._fallback.has_debts():
            self._watcher.wake()

    def monitor(self, rules: list[Rule]) -> None:
        self._watcher.is_monitored = True
        self.resume(rules)
        self._watcher.wake()


def open_redis(url: str, settings: Settings, users: str | None, clock: Clock | None) -> Store:
    """Without `users`, its tables are this store's alone. Without a `clock`, Redis's is used."""
    ledger = tallies = None
    if users is not None:
        ledger = Sharing(f"ledger {FORMAT_VERSION} {url}", lasting=True)
        tallies = Sharing(f"tallies {users} {url}", lasting=False)
    capacity, timeout_s = settings.capacity or DEFAULT_CAPACITY, settings.store_timeout
    local = partial(LocalStore, timeout_s=timeout_s, clock=clock or time.time_ns)
    copies = local(ledger, capacity, note_words=NOTE_WORDS)
    if ledger is not None:
        migrate(url, copies, capacity, timeout_s)
    client = RedisClient(Dialer(RedisUrl.read(url), timeout_s), clock)
    return RedisStore(client, settings, copies, local(tallies, 1))


class _Pipeline:
    """The way of a batch: to Redis, and back through the ledger and the metrics."""

    def __init__(
        self,
        remote: RedisClient,
        fallback: Fallback,
        tallies: LocalStore,
        watcher: Watcher,
        refusals: RefusalCache,
    ) -> None:
        self._perform, self._needs_watching = remote.perform, remote.needs_watching
        self._fallback, self._tallies, self._watcher = fallback, tallies, watcher
        self._refusals = refusals

    def perform(self, jobs: list[Job]) -> Steps[None]:
        while jobs:
            payments = self._fallback.payments_for(jobs) if self._fallback.has_debts() else []
            if payments:
                yield from self._perform(payments)
                self._fallback.take_receipts(payments)
            yield from self._perform(self._fallback.sendable(jobs, payments))
            jobs = self._conclude(jobs)

    def _conclude(self, jobs: list[Job]) -> list[Job]:
        """Gives the jobs that take back what Redis charged for refused requests."""
        undoing = self._fallback.conclude(jobs)
        self._tallies.transact(_tally, jobs)
        failure, failed = None, 0
        for job in jobs:
            if job.operation == DECIDE:
                self._refusals.note(job)
            if job.failure is not None:
                failure, failed = job.failure, failed + 1
        if failure is not None:
            self._watcher.report(failure, failed)
        elif self._watcher.is_reported_out:
            self._watcher.report_if_back(jobs)
        if failure is not None or self._fallback.has_debts() or self._needs_watching:
            self._watcher.wake(has_reached_redis=failure is None)
        return undoing


def _tally(table: Table, jobs: list[Job], now: int) -> list[Job]:
    for job in jobs:
        if job.operation == DECIDE and job.error is None:
            record(table, job.verdicts, now)
    return jobs
