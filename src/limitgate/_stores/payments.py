"""Paying a remote store what this host owes it. The caller holds the table's lock.

One process at a time holds the lease, and pays for the counters at the head of the queue. A claim
first turns what is certain into doubt, so a payer that dies leaves nothing to be paid twice.
"""

from typing import Final

from limitgate._core.algorithms import TwoWindows, joined
from limitgate._core.charges import NEVER, NO_BAN, Ban, Rule, Verdict
from limitgate._stores.remote import IN_DOUBT, PAY, RAN, Item, Job, Payment
from limitgate._stores.shm import copies
from limitgate._stores.shm.copies import Copy, Debt
from limitgate._stores.shm.layout import DEBTORS_START, LEASE_END
from limitgate._stores.shm.table import Table

_MOST_TICKETS: Final = 100
# A lease that ends later than this was taken before the clock was set back.
_LONGEST_LEASE_US: Final = 3_600_000_000


class Claim:
    def __init__(self, lease_end: int, tickets: range) -> None:
        self.lease_end = lease_end
        self.tickets = tickets
        #: One for each counter.
        self.jobs: list[Job] = []
        #: For each payment, its debt as it was before the claim.
        self.debts: dict[Item, Debt] = {}


def claim(rules: list[Rule], lease_us: int, table: Table, end: int, now: int) -> list[Claim]:
    """One claim on debtors whose tickets are below `end`, or none if another process is paying."""
    start, lease_end = table.words[DEBTORS_START], table.words[LEASE_END]
    if start >= end or now < lease_end <= now + _LONGEST_LEASE_US:
        return []
    taken = Claim(now + min(lease_us, _LONGEST_LEASE_US), range(start, end)[:_MOST_TICKETS])
    table.words[LEASE_END] = taken.lease_end
    by_seed = {table.account(rule.label).seed: rule for rule in rules}
    claimed = set()
    for ticket in taken.tickets:
        copy = copies.debtor(table, ticket, by_seed, now)
        if copy is None or (copy.rule.label, copy.digest) in claimed:
            continue
        claimed.add((copy.rule.label, copy.digest))
        if lease_end:  # The last payer never came back.
            copy.doubt_until = NEVER
        copy.ticket, copy.has_news = ticket, False
        copy.keep_note()
        job = Job(PAY, [])
        for debt in copy.debts() or [copy.debt_at(copy.now)]:  # A ban alone is owed too.
            job.items.append(item := Item(_payment(copy, debt), copy.digest))
            taken.debts[item] = debt
            doubted = copy.debt_at(debt.stamp)
            doubted.certain = 0
            doubted.add(debt.certain, False)
            copy.keep_debt(doubted)
        taken.jobs.append(job)
    return [taken]


def close(table: Table, taken: Claim, now: int) -> list[Claim]:
    """Note what became of a claim's payments. Who still owes goes to the back of the queue."""
    if table.words[LEASE_END] != taken.lease_end:
        return []  # Another process has taken over, and doubts them all.
    for job in taken.jobs:
        last = job.items[-1]
        copy = Copy(table, last.charge.rule, last.digest, now)
        for item in job.items:
            _write_off(copy, item, taken.debts[item])
        if last.fate == RAN and last.verdict is not None:
            _note_paid(copy, last, last.verdict)
        elif not copy.debts() and copy.ban() is NO_BAN:  # What was owed has expired meanwhile.
            copy.behind_until = max(copy.now, copy.seen_at())
            copy.doubt_until = min(copy.doubt_until, copy.behind_until)
        elif last.fate == IN_DOUBT:
            copy.doubt_until = NEVER
        copy.ticket = -1
        copy.keep_note()
    table.words[DEBTORS_START] = taken.tickets.stop
    table.words[LEASE_END] = 0
    for ticket in taken.tickets:
        copies.leave_queue(table, ticket)
    return [taken]


def catch_up(copy: Copy, theirs: Verdict, ban: Ban) -> None:
    """Take over the store's figures only where they are higher, as they may lack something."""
    ours = copy.counter(theirs.now_us)
    theirs = theirs.counter()
    theirs.now_us = ours.now_us
    copy.rule.algorithm.step(ours, 0)
    copy.rule.algorithm.step(theirs, 0)
    if theirs.remaining < ours.remaining:
        copy.keep(theirs)
    if ban is not NO_BAN:
        copy.keep_ban(joined(copy.ban(), ban, copy.rule, ours.now_us))


def _payment(copy: Copy, debt: Debt) -> Payment:
    rule = copy.rule
    # Others' slots come and go, so the store's count is compared with this host's own.
    counter = copy.own_slots(copy.now) if rule.algorithm.holds_slot else copy.counter(copy.now)
    rule.algorithm.step(counter, 0)
    payment = Payment(rule, debt.certain, debt.more, debt.less)
    if isinstance(rule.algorithm, TwoWindows):
        is_current = counter.now_us < debt.stamp + rule.window_us
        payment.stamp, payment.expected = debt.stamp, counter.count if is_current else counter.extra
    else:
        payment.stamp, payment.expected = counter.stamp, counter.count
        payment.cost = min(debt.certain, counter.count)  # Time has forgiven the rest.
    payment.ban, payment.resets = copy.ban(), copy.last_reset()
    return payment


def _write_off(copy: Copy, item: Item, claimed: Debt) -> None:
    debt = copy.debt_at(claimed.stamp)
    if item.fate == IN_DOUBT or debt.stamp != claimed.stamp:
        return
    more, less = min(debt.more, max(claimed.certain, 0)), min(debt.less, max(-claimed.certain, 0))
    if item.fate == RAN:
        more, less = more + claimed.more, less + claimed.less
    else:
        debt.add(more - less, True)
    debt.more, debt.less = max(0, debt.more - more), max(0, debt.less - less)
    copy.keep_debt(debt)


def _note_paid(copy: Copy, item: Item, verdict: Verdict) -> None:
    if verdict.resets:
        copy.keep_reset(verdict.resets, verdict.now_us + 2 * copy.rule.window_us)
    if copy.doubt_until == NEVER and not any(debt.more or debt.less for debt in copy.debts()):
        copy.doubt_until = verdict.now_us
    catch_up(copy, verdict, NO_BAN if copy.has_news else item.ban)
    if not copy.has_news:
        copy.behind_until = max(verdict.now_us, copy.seen_at())
