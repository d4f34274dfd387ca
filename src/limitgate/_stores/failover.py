"""A remote store, with this host to answer while it cannot.

Every batch passes through the host's ledger once, on its way back. The ledger remembers the
store's figures, judges what the store could not, and notes what the store is then owed. A thread
that runs only during trouble finds out when the store is back, and pays.
"""

from collections.abc import Iterator

from limitgate._config.schema import Settings
from limitgate._core.charges import Charge, Correction, Rule, Verdict
from limitgate._core.errors import StoreUnavailable
from limitgate._stores.aliases import ALIAS
from limitgate._stores.base import Statistics, Store
from limitgate._stores.batcher import Batcher
from limitgate._stores.health import Health
from limitgate._stores.ledger import Ledger
from limitgate._stores.remote import (
    BAN,
    DECIDE,
    PEEK,
    RESET,
    SETTLE,
    Failure,
    Job,
    Remote,
    Steps,
    bans_of,
)
from limitgate._stores.shm.operations import record
from limitgate._stores.shm.store import LocalStore
from limitgate._stores.shm.table import Table
from limitgate._stores.watcher import Watcher


class Failover(Store):
    def __init__(
        self, remote: Remote, settings: Settings, copies: LocalStore, tallies: LocalStore
    ) -> None:
        """All of this host's users of `remote` share `copies`. `tallies` holds the metrics."""
        self.remote = remote
        self.place = tallies.place
        self._ledger = Ledger(copies, settings.on_store_error)
        self._copies = copies
        self._tallies = tallies
        self._health = Health(tallies, self._ledger)
        self._watcher = Watcher(remote, self._ledger, self._health)
        # Nothing refers back to this store, so its connections and watcher end when it is dropped.
        self.batcher = self._batcher = Batcher(_Pipeline(self).perform, remote.digest)

    def decide(self, charges: list[Charge]) -> list[Verdict]:
        return self._batcher.run(DECIDE, charges)

    def peek(self, charges: list[Charge]) -> list[Verdict]:
        return self._batcher.run(PEEK, charges)

    def settle(self, corrections: list[Correction]) -> list[Verdict]:
        return self._batcher.run(SETTLE, corrections)

    def reset(self, charges: list[Charge]) -> list[Verdict]:
        return self._batcher.run(RESET, charges)

    def ban(self, charges: list[Charge], length_us: int) -> list[Verdict]:
        return self._batcher.run(BAN, bans_of(charges, length_us))

    def alias(self, charge: Charge) -> bytes:
        return ALIAS + self.remote.digest(charge.key)

    def aliases(self, rules: list[Rule]) -> Iterator[tuple[Rule, bytes]]:
        try:
            for rule, digest in self.remote.digests(rules):
                yield rule, ALIAS + digest
        except Failure as failure:
            raise StoreUnavailable(str(failure)) from None

    def outcomes(self, rules: list[Rule]) -> list[dict[str, int]]:
        return self._tallies.outcomes(rules)

    def count_denial(self) -> None:
        self._tallies.count_denial()

    def statistics(self) -> Statistics:
        self._watcher.note_use()
        health = self._tallies.statistics()
        return self._copies.statistics()._replace(
            errors=health.errors, is_up=health.is_up, denials=health.denials
        )

    def configure(self, settings: Settings) -> None:
        self.remote.set_timeout(settings.store_timeout)
        self._ledger.on_store_error = settings.on_store_error
        self._copies.configure(settings)

    def check(self, rules: list[Rule]) -> None:
        if rules and (failure := self.remote.check(rules[0])) is not None:
            if failure.is_setup:
                raise StoreUnavailable(str(failure))
            self._health.report(failure, 0)

    def resume(self, rules: list[Rule]) -> None:
        self._ledger.learn(rules)
        if self._ledger.has_debts():
            self._watcher.wake()

    def monitor(self, rules: list[Rule]) -> None:
        self._ledger.learn(rules)
        self._watcher.is_monitored = True
        self._watcher.wake()


class _Pipeline:
    """The way of a batch: to the remote store, and back through the ledger and the metrics."""

    def __init__(self, store: Failover) -> None:
        self._perform = store.remote.perform
        self._needs_watching = store.remote.needs_watching
        self._ledger = store._ledger
        self._tallies = store._tallies
        self._health = store._health
        self._watcher = store._watcher

    def perform(self, jobs: list[Job]) -> Steps[None]:
        while jobs:
            yield from self._perform(self._ledger.sendable(jobs))
            jobs = self._conclude(jobs)

    def _conclude(self, jobs: list[Job]) -> list[Job]:
        """Gives the jobs that take back what the store charged for refused requests."""
        undoing = self._ledger.conclude(jobs)
        self._tallies.transact(_tally, jobs)
        failure, failed = None, 0
        for job in jobs:
            if job.failure is not None:
                failure, failed = job.failure, failed + 1
        if failure is not None:
            self._health.report(failure, failed)
        elif self._health.is_reported_out:
            self._health.report_if_back(jobs)
        if failure is not None or self._ledger.has_debts() or self._needs_watching:
            self._watcher.wake()
        return undoing


def _tally(table: Table, jobs: list[Job], now: int) -> list[Job]:
    for job in jobs:
        if job.operation == DECIDE and job.error is None:
            record(table, job.verdicts, now)
    return jobs
