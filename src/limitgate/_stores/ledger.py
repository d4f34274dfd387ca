"""This host's copy of one counter in Redis, and what the host owes to it. There is no I/O here.

| State | Means | Entered when | Who decides |
|---|---|---|---|
| `IN_SYNC` | Redis lacks nothing | a payment of all that is owed is confirmed | Redis |
| `OWING` | Redis lacks charges, refunds or a ban | the host answers in Redis's place | both |
| `IN_DOUBT` | it may lack more | a reply is lost | the host |

A payment settles a doubt by comparing Redis's count with the copy's. That needs a counter on which
nothing else is under way, which is why the host decides alone until then.

Each change of what is owed gets a version. A reply is complete if its call was sent in sync, and
the version is still the same. Only a complete reply replaces the copy: any other can only raise it,
and its request must fit both. So one host never admits more than the limit.

Times are on Redis's clock.
"""

from hashlib import blake2s
from typing import Final

from limitgate._core import algorithms
from limitgate._core.algorithms import CalendarWindow, FixedWindow, TokenBucket, TwoWindows
from limitgate._core.charges import (
    MAX_COUNT,
    NEVER,
    NO_BAN,
    Ban,
    Charge,
    Correction,
    Counter,
    Rule,
    Verdict,
    is_stricter,
)
from limitgate._stores.remote import (
    BAN,
    DECIDE,
    MAYBE_RAN,
    RAN,
    RESET,
    SETTLE,
    UNBAN,
    Item,
    Payment,
)

IN_SYNC: Final = 0
OWING: Final = 1
IN_DOUBT: Final = 2

_EMPTY: Final = Counter()


class Debt:
    """What one window of Redis's counter lacks: `certain`, with up to `more` or `less`."""

    def __init__(self, until: int, certain: int = 0, more: int = 0, less: int = 0) -> None:
        #: When it no longer matters.
        self.until = until
        self.certain, self.more, self.less = certain, more, less


class Copy:
    def __init__(self, rule: Rule, digest: bytes, now: int, next_version: int) -> None:
        """An empty one. The arguments hold for one step, and the other fields are stored."""
        self.rule, self.digest, self.now, self.next_version = rule, digest, now, next_version
        self.counter = _EMPTY
        #: The time of the counter's figures, or 0 if there are none.
        self.seen_at = 0
        #: Whether more than half the limit is used.
        self.is_heavy = False
        self.ban = NO_BAN
        #: The time of the last reset.
        self.resets = 0
        #: The concurrency slots that this host holds.
        self.slots = _EMPTY
        #: How long all this matters.
        self.until = 0

        self.state = IN_SYNC
        #: One for each window that still counts, so two at most.
        self.debts: list[Debt] = []
        self.owes_ban = False
        #: The versions of the last change, of the last doubt, and at which the debts began.
        self.version = self.doubted_at = self.owing_since = 0

    # Redis has answered.

    def take_reply(self, operation: int, item: Item, sent_at: int, age_us: int) -> Verdict:
        """For a call sent `age_us` ago, at the version `sent_at`. Gives the verdict that stands."""
        assert item.verdict is not None
        figures = theirs = item.verdict
        refusal = None
        if theirs.resets:
            self.until = max(self.until, self.now + 2 * self.rule.window_us)
            if theirs.resets > self.resets:
                self.resets, self.slots = theirs.resets, _EMPTY
        if item.is_applied and self.rule.algorithm.holds_slot:
            if operation == DECIDE and self.version:
                refusal = self._refusal_by_own_slots(item.charge.cost)
            self._count_slots(item.charge)
        if operation == DECIDE and item.fate == RAN and theirs.allowed and not item.is_applied:
            figures = theirs.counter()  # Another policy refused, so this cost was not added.
            figures.count -= item.charge.cost
            self.rule.algorithm.step(figures, 0)
        if operation == UNBAN and item.fate == RAN:
            self.ban, self.owes_ban = NO_BAN, False
        if operation == RESET and item.fate == RAN:
            self.take_receipt(self.version)
        elif item.fate != RAN or self.state != IN_SYNC or self.version > sent_at:
            overlaps_doubt = self.doubted_at >= max(sent_at, 1)
            verdict = self._take_incomplete(operation, item, theirs, overlaps_doubt)
            self._raise_to(figures, item.ban)
            return refusal or verdict
        # Workers take replies out of order. Figures from further ahead mean that a clock was set.
        if not 0 < self.seen_at - self.now <= age_us:
            self._keep(figures)
            self.ban = item.ban
        return refusal or theirs

    def _take_incomplete(
        self, operation: int, item: Item, theirs: Verdict, overlaps_doubt: bool
    ) -> Verdict:
        ours = self.peek(item.charge.cost if operation not in (BAN, SETTLE) else 0)
        if item.is_applied:
            # The payment that settles a doubt may mistake this call for the one that was lost.
            ours.remaining = self._apply(item.charge, self.now, overlaps_doubt).remaining
        if operation == SETTLE or not is_stricter(ours, theirs):
            return theirs
        if not ours.allowed:
            return ours
        theirs.remaining, theirs.wait_us = min(theirs.remaining, ours.remaining), ours.wait_us
        return theirs

    def _raise_to(self, figures: Verdict, ban: Ban) -> None:
        ours = self.peek(0, heeds_ban=False)
        theirs = figures.at(self.rule, ours.now_us)
        self.rule.algorithm.step(theirs, 0)
        if theirs.remaining < ours.remaining:
            self._keep(theirs)
        self.ban = algorithms.joined(self.ban, ban, self.rule, ours.now_us)

    # The host answers in Redis's place.

    def peek(self, cost: int, heeds_ban: bool = True) -> Verdict:
        verdict = self._current()
        algorithms.peek(verdict, cost, self.ban if heeds_ban else NO_BAN)
        return verdict

    def judge(self, cost: int) -> Verdict:
        """This may start a ban. It charges nothing, as another policy may yet refuse."""
        verdict = self._current()
        verdict.resets = verdict.now_us
        algorithms.step_with_ban(verdict, cost, self.ban)
        if verdict.ban.end_us > self.ban.end_us:
            if self._has_earned_ban(cost):
                self._owe_ban(verdict.ban)
            else:
                verdict = self.peek(cost)
        if verdict.allowed:
            return self._refusal_by_own_slots(cost) or verdict
        self.is_heavy = True
        return verdict

    def _has_earned_ban(self, cost: int) -> bool:
        """Redis's figures may be stale, so only what this host has counted since can earn one."""
        own = self.peek(0, heeds_ban=False)
        owed = sum([max(0, debt.certain + debt.more) for debt in self._live_debts()])
        own.count = min(own.count, owed)
        if isinstance(self.rule.algorithm, TwoWindows):
            own.extra = min(own.extra, owed - own.count)
        self.rule.algorithm.step(own, cost)
        return not own.allowed

    def impose_ban(self, length_us: int) -> Verdict:
        self._owe_ban(
            algorithms.joined(self.ban, Ban(self.now + length_us, True), self.rule, self.now)
        )
        return self.peek(0)

    def count(self, item: Item, age_us: int) -> Verdict:
        """Owe a charge or a correction that Redis did not run, or may not have."""
        if self.rule.algorithm.holds_slot:
            self._count_slots(item.charge)
        return self._apply(item.charge, self.now - age_us if item.fate == MAYBE_RAN else NEVER)

    def disown_slots(self, count: int) -> None:
        """Redis may have given these to a request that will never release them."""
        self._owe(-count, False, self._end_of_next_window(self.now))

    # The host pays.

    def payments(self, host: int) -> list[Payment]:
        """All that is owed and still matters. `host` keeps its receipts apart from others'."""
        if isinstance(self.rule.algorithm, CalendarWindow) and self._live_debts():
            # Each key may have an anchor of its own, which the process that pays was never told.
            end = max([debt.until for debt in self._live_debts()])
            calendar = self.rule.algorithm.calendar.with_period(self.counter.stamp, end)
            self.rule = self.rule.counted_by(CalendarWindow(calendar), self.rule.window_us)
        rule, payments = self.rule, []
        # Others' slots come and go, so Redis's count is compared with this host's own.
        counter = self._own_slots() if rule.algorithm.holds_slot else self._current()
        rule.algorithm.step(counter, 0)
        for debt in self._live_debts():
            stamp, expected, window = counter.stamp, counter.count, 0
            if isinstance(rule.algorithm, TwoWindows):
                stamp = (round(debt.until / rule.window_us) - 2) * rule.window_us
                window = debt.until
                expected = expected if counter.now_us < stamp + rule.window_us else counter.extra
            payment = self._payment(debt.certain, f"{host} {window}", debt.until)
            payment.stamp, payment.expected = stamp, expected
            payment.more, payment.less = debt.more, debt.less
            payments.append(payment)
        if self.owes_ban and self.ban.end_us > self.now:
            payments.append(self._payment(0, f"{host} ban", self.ban.end_us))
            payments[-1].ban = self.ban
        return payments

    def _payment(self, cost: int, name: str, until: int) -> Payment:
        receipt = blake2s(f"{name} {self.owing_since}".encode(), digest_size=8).hexdigest()
        payment = Payment(self.rule, cost, receipt.encode(), self.version, until)
        payment.resets = self.resets
        return payment

    def take_receipt(self, version: int) -> None:
        """Redis has all that was owed at this version. Debts stay whole until all is paid."""
        if self.state != IN_SYNC and version >= self.version:
            self.state, self.version = IN_SYNC, self.next_version
            self.debts, self.owes_ban = [], False
        elif self.state == IN_DOUBT and version >= self.doubted_at:
            self.state = OWING

    # The counter.

    def _current(self) -> Verdict:
        """Yet to be judged. Its time never runs backwards, though `now` is an estimate."""
        verdict = self.counter.at(self.rule, max(self.now, self.seen_at))
        is_unopened = isinstance(self.rule.algorithm, FixedWindow) and not verdict.count
        if not self.seen_at or (is_unopened and self.state == IN_SYNC):
            verdict.stamp = verdict.now_us  # A fixed window opens with its first request.
        return verdict

    def _keep(self, verdict: Verdict) -> None:
        self.counter, self.seen_at = verdict, verdict.now_us
        self.is_heavy = not verdict.allowed or 2 * verdict.remaining < self.rule.size
        self.until = max(self.until, verdict.reset_us)

    def _apply(self, charge: Charge, ran_after: int, is_owed: bool = True) -> Verdict:
        """Put a charge or a correction on the copy, whether or not it fits.

        Redis may have run it after `ran_after`, which is `NEVER` if it surely has not.
        """
        algorithm, counter = self.rule.algorithm, self.peek(0, heeds_ban=False)
        amount, count_before, until = self._amount_of(charge), counter.count, counter.reset_us
        charged = charge.charged if isinstance(charge, Correction) else counter
        # Later figures may show a refund already, and to take it off again would admit too much.
        is_shown = amount < 0 and not algorithm.holds_slot and self.seen_at > ran_after
        has_made_room = algorithms.settle(counter, 0 if is_shown else amount, charged)
        if has_made_room and self.rule.ban_us and not self.ban.is_imposed:
            self.ban = NO_BAN
        self._keep(counter)
        if isinstance(algorithm, TwoWindows):
            until = self._end_of_next_window(charged.stamp if amount < 0 else counter.stamp)
        else:
            amount, until = counter.count - count_before, max(until, counter.reset_us)
        if is_owed:
            self._owe(amount, ran_after == NEVER, until)
        return counter

    def _amount_of(self, charge: Charge) -> int:
        """The refund of a charge from before a reset is void."""
        is_void = isinstance(charge, Correction) and self.resets > charge.charged.resets
        return 0 if is_void and charge.cost < 0 else charge.cost

    # This host's slots. Around an outage a release may come off the copy twice, but not off these.

    def _own_slots(self) -> Verdict:
        return self.slots.at(self.rule, max(self.now, self.slots.stamp))

    def _refusal_by_own_slots(self, cost: int) -> Verdict | None:
        if not self.rule.algorithm.holds_slot:
            return None
        slots = self._own_slots()
        self.rule.algorithm.step(slots, cost)
        return None if slots.allowed else slots

    def _count_slots(self, charge: Charge) -> None:
        self.slots = slots = self._own_slots()
        charged = charge.charged if isinstance(charge, Correction) else slots
        algorithms.settle(slots, self._amount_of(charge), charged)
        self.until = max(self.until, slots.reset_us)

    # The debts.

    def _end_of_next_window(self, stamp: int) -> int:
        return stamp - stamp % self.rule.window_us + 2 * self.rule.window_us

    def _live_debts(self) -> list[Debt]:
        return [debt for debt in self.debts if debt.until > self.now]

    def _enter(self, state: int, until: int) -> None:
        if self.state == IN_SYNC:
            self.owing_since = self.next_version
        if state == IN_DOUBT:
            self.doubted_at = self.next_version
        self.state, self.version = max(self.state, state), self.next_version
        self.until = max(self.until, until)

    def _owe_ban(self, ban: Ban) -> None:
        self.ban, self.owes_ban = ban, True
        self._enter(OWING, ban.end_us)

    def _owe(self, amount: int, is_certain: bool, until: int) -> None:
        if not amount or until <= self.now:
            return
        self._enter(OWING if is_certain else IN_DOUBT, until)
        debt = self._debt_until(until)
        if is_certain:
            debt.certain = max(-MAX_COUNT, min(debt.certain + amount, MAX_COUNT))
            if amount < 0 and isinstance(self.rule.algorithm, TokenBucket):
                # By the time of payment, the bucket may have refilled as much.
                debt.more = min(debt.more - amount, MAX_COUNT)
        elif amount > 0:
            debt.more = min(debt.more + amount, MAX_COUNT)
        else:
            debt.less = min(debt.less - amount, MAX_COUNT)

    def _debt_until(self, until: int) -> Debt:
        has_two_windows, live = isinstance(self.rule.algorithm, TwoWindows), self._live_debts()
        for debt in live:
            if debt.until == until or not has_two_windows:
                debt.until = max(debt.until, until)
                return debt
        if not has_two_windows:
            self.owing_since = self.next_version  # A new debt needs a new receipt.
        self.debts = [*live[-1:], Debt(until)]
        return self.debts[-1]
