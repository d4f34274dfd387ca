"""This host's copy of a remote counter, and what the host owes to it. The caller holds the lock.

A copy is up to seven entries of a table, whose tags derive from the counter's. While all is well
it is the first alone. Times in them are on the remote store's clock; expiries are on the host's.

| Entry | stamp | count | extra | drain |
|---|---|---|---|---|
| Counter | its own; a fixed window keeps the time of its figures in `extra` | | | |
| Ban | when it ends | 1 if it was imposed | | |
| Reset | when it was | | | |
| Slots | a counter of the slots that this host holds | | | |
| Debt, one for each of two windows | the window | certain | more | less |
| Note | `behind_until` | `doubt_until` | `ticket` | `has_news` |
| Ticket, in the queue of debtors | the digest | its second half | size | limit |
"""

import struct
from typing import Final

from xxhash import xxh3_64_intdigest

from limitgate._core.algorithms import FixedWindow, TwoWindows
from limitgate._core.charges import MAX_COUNT, NEVER, NO_BAN, Ban, Rule, Verdict
from limitgate._stores.shm.layout import (
    BAN_MARK,
    CLOCK_OFFSET,
    DEBTORS_END,
    DEBTORS_START,
    DRAIN_SHIFT,
    PROTECTED,
    QUEUE_MASK,
    RANKS,
    RESET_MARK,
    SECRET,
)
from limitgate._stores.shm.moving import NO_RULE
from limitgate._stores.shm.operations import rank_of
from limitgate._stores.shm.table import Table

# XORed into a counter's tag, these give the tags of the entries that only a copy has.
_SLOTS: Final = 0x165667B19E3779F9
_NOTE: Final = 0x85EBCA77C2B2AE63
_DEBTS: Final = (0x27D4EB2F165667C5, 0x2545F4914F6CDD1D)

_DIGEST: Final = struct.Struct("<2q")
_MOST_DRAIN: Final = 2 ** (63 - DRAIN_SHIFT) - 1
# An empty counter and a paid note are kept for this long, to tell which replies are older.
_COUNTER_STAYS_US: Final = 5_000_000
_NOTE_STAYS_US: Final = 60_000_000


class Debt:
    """What one window of a remote counter lacks: `certain`, with up to `more` or `less`."""

    __slots__ = ("certain", "less", "more", "place", "stamp", "until")

    def __init__(self, place: int, stamp: int) -> None:
        #: Which of the counter's two entries it has.
        self.place = place
        self.stamp = stamp
        self.certain = 0
        self.more = 0
        self.less = 0
        #: When it no longer matters.
        self.until = 0

    def add(self, amount: int, is_certain: bool) -> None:
        if is_certain:
            self.certain = max(-MAX_COUNT, min(self.certain + amount, MAX_COUNT))
        elif amount > 0:
            self.more = min(self.more + amount, MAX_COUNT)
        else:
            self.less = min(self.less - amount, _MOST_DRAIN)


class Copy:
    __slots__ = (
        "_account",
        "_host_now",
        "_offset",
        "_table",
        "_tag",
        "behind_until",
        "digest",
        "doubt_until",
        "has_news",
        "now",
        "rule",
        "ticket",
    )

    def __init__(self, table: Table, rule: Rule, digest: bytes, host_now: int) -> None:
        self._table = table
        self.rule = rule
        account = self._table.account(self.rule.label)
        self._account = account.number
        self._tag = xxh3_64_intdigest(digest, account.seed)
        self._host_now = host_now
        self._offset = self._table.words[CLOCK_OFFSET]
        self.digest = digest
        self.now = self._host_now + self._offset
        # A note tells nothing until something has been owed, and to look for one misses the cache.
        note = self._find(_NOTE) if self._table.words[DEBTORS_END] else 0
        #: The remote figures from before this time may lack a debt. `NEVER` while one is unpaid.
        self.behind_until = self._table.stamps[note] if note else 0
        #: Likewise, for when it was last settled what had run.
        self.doubt_until = self._table.counts[note] if note else 0
        #: Its place in the queue of debtors.
        self.ticket = self._table.extras[note] if note else -1
        #: Whether more has come to be owed since a payment was last claimed.
        self.has_news = note != 0 and self._table.marks[note] >> DRAIN_SHIFT != 0

    def seen_at(self) -> int:
        """The time of the counter's figures, or 0 if there are none."""
        if not (entry := self._find(0)):
            return 0
        is_fixed = isinstance(self.rule.algorithm, FixedWindow)
        return self._table.extras[entry] if is_fixed else self._table.stamps[entry]

    def counter(self, now: int) -> Verdict:
        """Yet to be judged. Its time never runs backwards, though `now` is an estimate."""
        counter = self._read(0, max(now, self.seen_at()))
        if isinstance(self.rule.algorithm, FixedWindow):
            counter.extra = 0
            if not counter.count and self.behind_until != NEVER:
                counter.stamp = counter.now_us  # A window opens with its first request.
        return counter

    def keep(self, counter: Verdict, at_least_until: int = 0) -> None:
        until, extra = max(counter.reset_us, at_least_until), counter.extra
        if isinstance(self.rule.algorithm, FixedWindow):
            counter.extra = counter.now_us
        expires = max(until - self._offset, self._host_now + _COUNTER_STAYS_US)
        self._put(self._tag, counter, expires, rank_of(counter))
        counter.extra = extra

    def may_be_banned(self) -> bool:
        return self.rule.ban_us > 0 or self._table.bans_until[self._account] > self._host_now

    def ban(self) -> Ban:
        entry = self._find(BAN_MARK) if self.may_be_banned() else 0
        return Ban(self._table.stamps[entry], self._table.counts[entry] > 0) if entry else NO_BAN

    def keep_ban(self, ban: Ban) -> None:
        words = Verdict(self.rule, ban.end_us)
        if ban.is_imposed:
            words.count = 1
            self._table.expect_bans(self._account, ban.end_us - self._offset)
        self._keep_until(self._tag ^ BAN_MARK, words, ban.end_us)

    def last_reset(self) -> int:
        return self._time_in(RESET_MARK)

    def keep_reset(self, resets: int, until: int) -> None:
        """A new one has freed this host's slots."""
        if resets > self.last_reset():
            self._table.forget(self._tag ^ _SLOTS)
        self._keep_until(self._tag ^ RESET_MARK, Verdict(self.rule, resets), until)

    def own_slots(self, now: int) -> Verdict:
        return self._read(_SLOTS, max(now, self._time_in(_SLOTS)))

    def keep_own_slots(self, slots: Verdict) -> None:
        self._keep_until(self._tag ^ _SLOTS, slots, slots.reset_us)

    def debt_at(self, stamp: int) -> Debt:
        """The debt to the window that has this stamp, which may be nothing so far."""
        window, place = self.rule.window_us, 0
        if isinstance(self.rule.algorithm, TwoWindows):
            stamp, place = stamp - stamp % window, stamp // window % 2
        debt = self._debt_in(place)
        if debt is None or (isinstance(self.rule.algorithm, TwoWindows) and debt.stamp != stamp):
            return Debt(place, stamp)
        return debt

    def debts(self) -> list[Debt]:
        return [debt for place in (0, 1) if (debt := self._debt_in(place)) is not None]

    def keep_debt(self, debt: Debt) -> None:
        words = Verdict(self.rule, self.now)
        words.stamp, words.count = debt.stamp, debt.certain
        words.extra, words.drain = debt.more, debt.less
        is_owed = debt.certain or debt.more or debt.less
        self._keep_until(self._tag ^ _DEBTS[debt.place], words, debt.until if is_owed else 0)

    def forget_debts(self) -> None:
        for each in _DEBTS:
            self._table.forget(self._tag ^ each)

    def keep_note(self, at_least_until: int = 0) -> None:
        """While something is owed, this also keeps the counter in the queue of debtors."""
        table, note = self._table, Verdict(self.rule, self.now)
        until = table.expiries[self._find(_NOTE)] + self._offset
        until = max(until, at_least_until, self.now + _NOTE_STAYS_US)
        if self.behind_until == NEVER:
            if self.ticket < table.words[DEBTORS_START]:
                self.ticket = table.words[DEBTORS_END]
                table.words[DEBTORS_END] += 1
            ticket = Verdict(self.rule, self.now)
            ticket.stamp, ticket.count = _DIGEST.unpack(self.digest)
            ticket.extra, ticket.drain = self.rule.size, self.rule.limit
            self._keep_until(_ticket_tag(table, self.ticket), ticket, until)
        note.stamp, note.count = self.behind_until, self.doubt_until
        note.extra, note.drain = self.ticket, int(self.has_news)
        self._keep_until(self._tag ^ _NOTE, note, until)

    def _find(self, kind: int) -> int:
        """0 unless the entry is live."""
        entry = self._table.find(self._tag ^ kind)
        return entry if self._table.expiries[entry] > self._host_now else 0

    def _read(self, kind: int, now: int) -> Verdict:
        counter = self._table.read(entry := self._find(kind), self.rule, self._host_now)
        counter.now_us = now
        if not entry:
            counter.stamp = now
        return counter

    def _time_in(self, kind: int) -> int:
        entry = self._find(kind)
        return self._table.stamps[entry] if entry else 0

    def _debt_in(self, place: int) -> Debt | None:
        if not (entry := self._find(_DEBTS[place])):
            return None
        words = self._table.read(entry, self.rule, self._host_now)
        debt = Debt(place, words.stamp)
        debt.certain, debt.more, debt.less = words.count, words.extra, words.drain
        debt.until = self._table.expiries[entry] + self._offset
        return debt

    def _keep_until(self, tag: int, words: Verdict, until: int) -> None:
        if until > self.now:
            self._put(tag, words, until - self._offset, PROTECTED)
        else:
            self._table.forget(tag)

    def _put(self, tag: int, words: Verdict, expires: int, rank: int) -> None:
        now, words.now_us = words.now_us, self._host_now  # The table finds room by the host's time.
        self._table.put(tag, words, expires, self._account, rank)
        words.now_us = now


def debtor(table: Table, ticket: int, rules: dict[int, Rule], host_now: int) -> Copy | None:
    """The copy that has this place in the queue, if it still does. `rules` are by their seeds.

    One of a policy that this process does not know goes to the back, for a process that does.
    """
    entry = table.find(tag := _ticket_tag(table, ticket))
    if table.expiries[entry] <= host_now:
        return None
    account = (table.marks[entry] & QUEUE_MASK) // RANKS
    rule = rules.get(table.seeds[account])
    if rule is None:
        words, expires = table.read(entry, NO_RULE, host_now), table.expiries[entry]
        table.words[DEBTORS_END] += 1
        table.put(
            _ticket_tag(table, table.words[DEBTORS_END] - 1), words, expires, account, PROTECTED
        )
        table.forget(tag)
        return None
    words = table.read(entry, rule, host_now)
    digest = _DIGEST.pack(words.stamp, words.count)
    copy = Copy(table, rule.resized(words.drain, words.extra), digest, host_now)
    return copy if copy.behind_until == NEVER else None


def leave_queue(table: Table, ticket: int) -> None:
    table.forget(_ticket_tag(table, ticket))


def _ticket_tag(table: Table, ticket: int) -> int:
    return xxh3_64_intdigest(_DIGEST.pack(table.words[SECRET], ticket))
