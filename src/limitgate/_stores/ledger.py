"""Reconciling this host's counts with a remote store's, through outages and lost replies.

The host keeps a copy of each counter that it uses, in a table that its workers share.

- While it owes a counter nothing, the store's verdict stands, and the newest figures are copied.
- What the store could not judge is judged on the copy, and owed.
- Until that is paid the store's figures are behind, so a request must also fit the copy.
- What may or may not have run is owed as a range, which a payment settles by comparing counts.
  That needs a counter on which nothing else is under way, so meanwhile the host answers for it.
"""

from collections.abc import Iterator
from functools import partial
from typing import Final

from limitgate._core import algorithms
from limitgate._core.charges import NEVER, NO_BAN, Correction, Rule, Verdict, is_stricter
from limitgate._core.errors import StoreUnavailable
from limitgate._core.native import monotonic
from limitgate._stores import fallback, payments
from limitgate._stores.payments import Claim
from limitgate._stores.remote import (
    BAN,
    DECIDE,
    IN_DOUBT,
    RAN,
    RESET,
    SETTLE,
    Failure,
    Item,
    Job,
)
from limitgate._stores.shm.copies import Copy
from limitgate._stores.shm.layout import CLOCK_OFFSET, DEBTORS_END, DEBTORS_START
from limitgate._stores.shm.store import LocalStore
from limitgate._stores.shm.table import Table

# Other workers wait for the table's lock meanwhile.
_MOST_JOBS_A_LOCK: Final = 200
_UNSETTLED: Final = "Redis failed during an operation on a key, which is yet to be settled."


class Ledger:
    def __init__(self, copies: LocalStore, on_store_error: str) -> None:
        self.on_store_error = on_store_error
        self._copies = copies
        #: By label. The table holds no names, so a process can pay only for policies that it knows.
        self._rules: dict[str, Rule] = {}

    def learn(self, rules: list[Rule]) -> None:
        for rule in rules:
            self._rules[rule.label] = rule

    def has_debts(self) -> bool:
        table = self._copies.table
        return table.words[DEBTORS_START] < table.words[DEBTORS_END]

    def sendable(self, jobs: list[Job]) -> list[Job]:
        """The jobs, less the items that must not reach the store now."""
        in_doubt = set(self._copies.transact(_in_doubt, jobs)) if self.has_debts() else None
        sendable, now_s = [], monotonic()
        for job in jobs:
            job.began_s = now_s
            if job.operation == SETTLE or in_doubt:
                items = []
                for item in job.items:
                    if _corrects_fallback(item):
                        continue
                    if in_doubt and item in in_doubt:
                        item.failure = Failure(_UNSETTLED)
                    else:
                        items.append(item)
                job = Job(job.operation, items)
            if job.items:
                sendable.append(job)
        return sendable

    def conclude(self, jobs: list[Job]) -> list[Job]:
        """End each job. Gives jobs that take back what the store charged for refused requests."""
        if len(jobs) <= _MOST_JOBS_A_LOCK:
            return self._copies.transact(self._conclude, jobs)
        half = len(jobs) // 2
        return self.conclude(jobs[:half]) + self.conclude(jobs[half:])

    def claims(self, lease_s: float) -> Iterator[Claim]:
        """Go once through the queue of debtors. Each claim must be closed before the next."""
        end, rules = self._copies.table.words[DEBTORS_END], list(self._rules.values())
        take = partial(payments.claim, rules, round(lease_s * 1e6))
        while claims := self._copies.transact(take, end):
            yield claims[0]

    def close(self, claim: Claim) -> None:
        self._copies.transact(payments.close, claim)

    def _conclude(self, table: Table, jobs: list[Job], now: int) -> list[Job]:
        undoing: list[Job] = []
        for job in jobs:
            verdicts, is_complete = [], True
            for item in job.items:
                rule = item.charge.rule
                self._rules[rule.label] = rule
                if item.verdict is not None:
                    table.words[CLOCK_OFFSET] = item.verdict.now_us - now
                    copy, refusal = Copy(table, rule, item.digest, now), None
                    if copy.behind_until and job.operation == DECIDE and item.is_applied:
                        refusal = fallback.refusal_by_own_slots(copy, item.charge.cost, copy.now)
                    verdict = _take_in(copy, job, item, item.verdict)
                    verdicts.append(refusal or verdict)
                else:
                    verdicts.append(Verdict(rule, now))
                is_complete &= item.fate == RAN
            job.verdicts = verdicts
            if not is_complete:
                self._fall_back(table, job, now)
            if job.operation == DECIDE:
                _undo_refused(job, undoing)
        return undoing

    def _fall_back(self, table: Table, job: Job, now: int) -> None:
        """Answer for the items that the store did not run, or may not have."""
        copies: dict[int, Copy] = {}
        is_refused, age_us = False, _age_us(job)
        for index, item in enumerate(job.items):
            if item.fate != RAN:
                copies[index] = Copy(table, item.charge.rule, item.digest, now)
                job.failure = item.failure or job.failure
            is_refused |= item.verdict is not None and job.verdicts[index].refuses()

        if job.operation == SETTLE:
            for index, copy in copies.items():
                job.verdicts[index] = fallback.settle(copy, job.items[index], age_us)
            return
        counts_here = self.on_store_error == "local"
        is_lost = job.operation == RESET or (job.operation == BAN and not counts_here)
        if is_lost or (self.on_store_error == "deny" and not is_refused):
            job.error = StoreUnavailable(str(job.failure))
        for index, copy in copies.items():
            item = job.items[index]
            if counts_here and job.error is None:
                job.verdicts[index] = fallback.judge(copy, job.operation, item.charge.cost)
            elif item.verdict is None or job.verdicts[index].allowed:
                job.verdicts[index] = uncounted = Verdict(copy.rule, copy.now)
                copy.rule.algorithm.step(uncounted, 0)
            job.verdicts[index].from_fallback = True
        if job.operation == DECIDE:
            is_counted = counts_here and not _is_refused(job)
            for index, copy in copies.items():
                item, verdict = job.items[index], job.verdicts[index]
                if is_counted and verdict.allowed:
                    verdict.resets = verdict.now_us
                    fallback.count(copy, item, age_us)
                elif item.fate == IN_DOUBT and copy.rule.algorithm.holds_slot:
                    fallback.owe(copy, copy.counter(copy.now), copy.now, -item.charge.cost, False)


def _corrects_fallback(item: Item) -> bool:
    """Such a correction goes the way of its charge, or a release could overtake its slot."""
    return isinstance(item.charge, Correction) and item.charge.charged.from_fallback


def _in_doubt(table: Table, jobs: list[Job], now: int) -> list[Item]:
    found = []
    for job in jobs:
        if job.operation in (DECIDE, SETTLE):
            for item in job.items:
                if Copy(table, item.charge.rule, item.digest, now).doubt_until == NEVER:
                    found.append(item)
    return found


def _is_refused(job: Job) -> bool:
    for verdict in job.verdicts:
        if verdict.refuses():
            return True
    return False


def _undo_refused(job: Job, undoing: list[Job]) -> None:
    """The store may have charged what another shard, or this host's copy, then refused."""
    is_refused = job.error is not None or _is_refused(job)
    for index, item in enumerate(job.items):
        verdict = job.verdicts[index]
        if item.is_applied and (is_refused or not verdict.allowed):
            charge = item.charge
            assert item.verdict is not None
            refund = Correction(charge.rule, charge.key, -charge.cost, item.verdict)
            undoing.append(Job(SETTLE, [Item(refund, item.digest)]))


def _take_in(copy: Copy, job: Job, item: Item, theirs: Verdict) -> Verdict:
    """Bring a copy up to date with the store's verdict. Gives the verdict that stands."""
    operation, rule, now = job.operation, copy.rule, theirs.now_us
    if theirs.resets:
        copy.keep_reset(theirs.resets, max(theirs.reset_us, now + 2 * rule.window_us))
    if item.is_applied and rule.algorithm.holds_slot:
        fallback.count_own_slots(copy, item.charge, now)
    if operation == RESET and item.fate == RAN:
        copy.forget_debts()
        copy.behind_until = copy.doubt_until = 0
        copy.keep_note()
    figures = theirs
    if operation == DECIDE and item.fate == RAN and theirs.allowed and not item.is_applied:
        figures = theirs.counter()  # Another policy refused, so this cost was not added.
        figures.count -= item.charge.cost
        rule.algorithm.step(figures, 0)

    if item.fate == RAN and not _is_before(now, copy.behind_until, job):
        if not _is_before(now, copy.seen_at(), job):
            copy.keep(figures)
            if item.ban is not NO_BAN or copy.may_be_banned():
                copy.keep_ban(item.ban)
        return theirs

    ours, cost = copy.counter(now), 0 if operation == BAN else item.charge.cost
    if operation != SETTLE:
        algorithms.peek(ours, cost, copy.ban())
    if item.is_applied:
        is_in_doubt = _is_before(now, copy.doubt_until, job)
        # The payment that settles a doubt may take this operation for the one in doubt.
        after = fallback.apply(copy, item.charge, now, now, is_owed=is_in_doubt)
        ours.remaining = after.remaining
    payments.catch_up(copy, figures, item.ban)
    if operation == SETTLE or not is_stricter(ours, theirs):
        return theirs
    if not ours.allowed:
        return ours
    theirs.remaining = min(theirs.remaining, ours.remaining)
    theirs.wait_us = ours.wait_us
    return theirs


def _is_before(reply_us: int, mark_us: int, job: Job) -> bool:
    """A mark cannot follow a reply by more than the reply's age, unless the clock was set back."""
    return mark_us == NEVER or 0 < mark_us - reply_us <= _age_us(job)


def _age_us(job: Job) -> int:
    return int((monotonic() - job.began_s) * 1e6)
