"""Taking batches of calls through the ledger, which all workers of a host share in one table.

A counter that is owed something is paid before it is asked. Redis's replies update the copies, and
whatever Redis could not answer is answered as `on_store_error` says.
"""

from collections.abc import Iterator
from itertools import islice
from random import SystemRandom
from typing import Any, Final

from limitgate._core.charges import Correction, Rule, Verdict, strictest
from limitgate._core.errors import StoreUnavailable
from limitgate._core.native import monotonic
from limitgate._stores.ledger import IN_DOUBT, IN_SYNC, Copy
from limitgate._stores.remote import (
    BAN,
    DECIDE,
    MAYBE_RAN,
    PAY,
    PEEK,
    RAN,
    RESET,
    SETTLE,
    UNBAN,
    Failure,
    Item,
    Job,
    Payment,
)
from limitgate._stores.shm import copies
from limitgate._stores.shm.layout import CLOCK_OFFSET, OWED_AT, PAID_AT, SECRET, VERSION
from limitgate._stores.shm.store import LocalStore, Operation
from limitgate._stores.shm.table import Table

# Other workers wait for the table's lock meanwhile.
_MOST_JOBS_A_LOCK: Final = 100
_SEARCHED_AT_ONCE: Final = 1000
_UNSETTLED: Final = "Redis failed during an operation on a key, which is yet to be settled."


class Fallback:
    def __init__(self, store: LocalStore, on_store_error: str) -> None:
        self.on_store_error = on_store_error
        self._store = store
        #: By label. The table holds no names, so a process can pay only for policies that it knows.
        self.rules: dict[str, Rule] = {}
        #: The latest debt and the number of `rules`, when only other policies had debts.
        self._idle_at = (0, 0)

    def has_debts(self) -> bool:
        """This stays true until `all_payments` finds none that this process can pay."""
        table = self._store.table
        owed_at = table.words[OWED_AT]
        return owed_at > table.words[PAID_AT] and self._idle_at != (owed_at, len(self.rules))

    def payments_for(self, jobs: list[Job]) -> list[Job]:
        """One job for each of these jobs' counters that is owed something."""
        owed = {_name(item): (item.charge.rule, item.digest) for job in jobs for item in job.items}
        return self._in_steps(_payments, list(owed.values()))

    def all_payments(self) -> Iterator[list[Job]]:
        """Batches for every counter that is owed something. Each worker has its own order."""
        [owed_at] = self._store.transact(_owed_at, None)
        table, now, seeds = self._store.table, self._store.now_us(), set()
        rules = {table.seed_of(label): rule for label, rule in self.rules.copy().items()}
        starts = list(range(1, table.used_entries() + 1, _SEARCHED_AT_ONCE))
        SystemRandom().shuffle(starts)
        debtors = (
            e for at in starts for e in copies.debtors(table, at, at + _SEARCHED_AT_ONCE, now)
        )
        while some := list(islice(debtors, _MOST_JOBS_A_LOCK)):
            seeds |= {seed for seed, _, _ in some}
            owed = [(_at(rules[seed], limit), key) for seed, limit, key in some if seed in rules]
            if payments := self._in_steps(_payments, owed):
                yield payments
        if not seeds:
            table.words[PAID_AT] = owed_at
        elif seeds.isdisjoint(rules):
            self._idle_at = owed_at, len(rules)

    def take_receipts(self, payments: list[Job]) -> None:
        self._in_steps(_take_receipts, [job.items[-1] for job in payments if has_run(job)])

    def sendable(self, jobs: list[Job], payments: list[Job]) -> list[Job]:
        """The jobs, less the items that must not reach Redis now."""
        version, now_s = self._store.table.words[VERSION], monotonic()
        in_doubt = set(self._in_steps(_in_doubt, jobs)) if self.has_debts() else None
        sendable = []
        for job in jobs:
            job.sent_at, job.began_s = version, now_s
            if job.operation == SETTLE or in_doubt:
                job = Job(job.operation, _sendable_items(job, in_doubt or set(), payments))
            if job.items:
                sendable.append(job)
        return sendable

    def conclude(self, jobs: list[Job]) -> list[Job]:
        """End each job. Gives jobs that take back what Redis charged for refused requests."""
        return self._in_steps(self._conclude, jobs)

    def _in_steps(self, operation: Operation, items: list[Any]) -> list[Any]:
        if len(items) <= _MOST_JOBS_A_LOCK:
            return self._store.transact(operation, items)
        results = []
        for start in range(0, len(items), _MOST_JOBS_A_LOCK):
            results += self._store.transact(operation, items[start : start + _MOST_JOBS_A_LOCK])
        return results

    def _conclude(self, table: Table, jobs: list[Job], now: int) -> list[Job]:
        copies.next_version(table, now)
        undoing: list[Job] = []
        for job in jobs:
            job.verdicts, age_us = [], int((monotonic() - job.began_s) * 1e6)
            for item in job.items:
                rule = self.rules[item.charge.rule.label] = item.charge.rule
                if item.verdict is None:
                    job.verdicts.append(Verdict(rule, now))
                    continue
                table.words[CLOCK_OFFSET] = item.verdict.now_us - now
                copy = copies.load(table, rule, item.digest, now)
                is_known = copy.until != 0
                job.verdicts.append(copy.take_reply(job.operation, item, job.sent_at, age_us))
                # A peek makes no copy, or a listing of all keys would evict those in use.
                if is_known or (job.operation != PEEK and copy.until > copy.now):
                    copies.save(table, copy, now)
            if not has_run(job):
                self._answer(table, job, age_us, now)
            if job.operation == DECIDE:
                _undo_refused(job, undoing)
        return undoing

    def _answer(self, table: Table, job: Job, age_us: int, now: int) -> None:
        """Answer for the items that Redis did not run, or may not have."""
        operation, counts_here = job.operation, self.on_store_error == "local"
        ours: dict[int, Copy] = {}
        is_refused = False
        for index, item in enumerate(job.items):
            if item.fate != RAN:
                ours[index] = copies.load(table, item.charge.rule, item.digest, now)
                job.failure = item.failure or job.failure
            is_refused |= item.verdict is not None and job.verdicts[index].refuses()
        is_lost = operation in (RESET, UNBAN) or (operation == BAN and not counts_here)
        if is_lost or (self.on_store_error == "deny" and operation != SETTLE and not is_refused):
            job.error = StoreUnavailable(str(job.failure))

        for index, copy in ours.items():
            item = job.items[index]
            if operation == SETTLE or (counts_here and job.error is None):
                job.verdicts[index] = _verdict_of(copy, operation, item, age_us)
            elif item.verdict is None or job.verdicts[index].allowed:
                job.verdicts[index] = uncounted = Verdict(copy.rule, copy.now)
                copy.rule.algorithm.step(uncounted, 0)
        is_counted = counts_here and not strictest(job.verdicts).refuses()
        for index, copy in ours.items():
            item = job.items[index]
            if operation == DECIDE and is_counted and job.verdicts[index].allowed:
                copy.count(item, age_us)
            elif operation == DECIDE and item.fate == MAYBE_RAN and copy.rule.algorithm.holds_slot:
                copy.disown_slots(item.charge.cost)
            if copy.until:
                copies.save(table, copy, now)


def has_run(job: Job) -> bool:
    for item in job.items:
        if item.fate != RAN:
            return False
    return True


def _name(item: Item) -> tuple[str, bytes]:
    return item.charge.rule.label, item.digest


def _at(rule: Rule, limit: int) -> Rule:
    """A policy's rule for a client of another tier."""
    return rule.resized(limit, max(1, rule.size + limit - rule.limit)) if limit else rule


def _owed_at(table: Table, _: None, now: int) -> list[int]:
    return [table.words[OWED_AT]]


def _payments(table: Table, owed: list[tuple[Rule, bytes]], now: int) -> list[Job]:
    copies.next_version(table, now)
    jobs = []
    for rule, digest in owed:
        copy = copies.load(table, rule, digest, now)
        if copy.state == IN_SYNC:
            continue
        if payments := copy.payments(table.words[SECRET]):
            jobs.append(Job(PAY, [Item(payment, digest) for payment in payments]))
        else:  # All that it owed has expired.
            copy.take_receipt(copy.version)
            copies.save(table, copy, now)
    return jobs


def _take_receipts(table: Table, paid: list[Item], now: int) -> list[Item]:
    copies.next_version(table, now)
    for item in paid:
        assert isinstance(item.charge, Payment)
        copy = copies.load(table, item.charge.rule, item.digest, now)
        if copy.state != IN_SYNC:
            copy.take_receipt(item.charge.version)
            copies.save(table, copy, now)
    return paid


def _in_doubt(table: Table, jobs: list[Job], now: int) -> list[Item]:
    items = [item for job in jobs if job.operation in (DECIDE, SETTLE) for item in job.items]
    return [e for e in items if copies.load(table, e.charge.rule, e.digest, now).state == IN_DOUBT]


def _sendable_items(job: Job, in_doubt: set[Item], payments: list[Job]) -> list[Item]:
    """A correction waits behind an unpaid debt too, or a release could overtake its slot."""
    unpaid = {_name(e): e.failure for each in payments for e in each.items if e.fate != RAN}
    items = []
    for item in job.items:
        if item in in_doubt or (job.operation == SETTLE and _name(item) in unpaid):
            item.failure = unpaid.get(_name(item)) or Failure(_UNSETTLED)
        elif not _refunds_nothing(item):
            items.append(item)
    return items


def _refunds_nothing(item: Item) -> bool:
    """Under "allow", a request that was admitted in an outage was never counted."""
    charge = item.charge
    return isinstance(charge, Correction) and charge.cost < 0 and not charge.charged.count


def _verdict_of(copy: Copy, operation: int, item: Item, age_us: int) -> Verdict:
    if operation == DECIDE:
        return copy.judge(item.charge.cost)
    if operation == BAN:
        return copy.impose_ban(item.charge.cost)
    if operation == SETTLE:
        return copy.peek(0) if _refunds_nothing(item) else copy.count(item, age_us)
    return copy.peek(item.charge.cost)


def _undo_refused(job: Job, undoing: list[Job]) -> None:
    """Redis may have charged what another shard, or this host's copy, then refused."""
    is_refused = job.error is not None or strictest(job.verdicts).refuses()
    for index, item in enumerate(job.items):
        verdict = job.verdicts[index]
        if item.is_applied and (is_refused or not verdict.allowed):
            charge = item.charge
            assert item.verdict is not None
            refund = Correction(charge.rule, charge.key, -charge.cost, item.verdict)
            undoing.append(Job(SETTLE, [Item(refund, item.digest)]))
