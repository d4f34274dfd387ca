"""Taking over the copies of Redis's counters that release 0.2.0 kept, and what it still owed.

There a copy is up to seven entries of a plain table, whose tags derive from the counter's. The tags
carry over, along with the secret that seeds them. That table stays, for a rollback.
"""

import os
import struct
from functools import partial
from typing import Final

from xxhash import xxh3_64_intdigest

from limitgate._core.algorithms import ALGORITHMS
from limitgate._core.charges import MAX_COUNT, NEVER, Ban, Counter, Rule
from limitgate._stores.ledger import IN_DOUBT, OWING, Copy, Debt
from limitgate._stores.shm import copies, layout
from limitgate._stores.shm.directory import name_for, paths_of
from limitgate._stores.shm.layout import ACCOUNTS, BAN_MARK, CLOCK_OFFSET, RESET_MARK, SECRET
from limitgate._stores.shm.store import LocalStore, Sharing
from limitgate._stores.shm.table import Table

_SLOTS, _NOTE = 0x165667B19E3779F9, 0x85EBCA77C2B2AE63
_DEBTS: Final = (0x27D4EB2F165667C5, 0x2545F4914F6CDD1D)
_ANY_RULE: Final = Rule("", "", ALGORITHMS["fixed-window"], 1, 1, 1)
# Other workers wait for the table's lock meanwhile.
_MOST_A_LOCK: Final = 200


def migrate(url: str, new: LocalStore, capacity: int, timeout_s: float) -> None:
    """The counters are copied into a new table, and debts are moved whenever a process starts."""
    if not any(map(os.path.exists, paths_of(name_for(f"counters copies {url}")))):
        return
    old = LocalStore(Sharing(f"copies {url}", lasting=True), capacity, timeout_s)
    used = range(1, old.table.used_entries() + 1) if new.transact(_adopt, old.table) else range(0)
    for start in range(0, len(used), _MOST_A_LOCK):
        new.transact(partial(_copy_counters, old.table), used[start : start + _MOST_A_LOCK])
    if old.table.words[SECRET] == new.table.words[SECRET]:
        for ticket in range(*(old.table.words[word] for word in layout.OLD_QUEUE)):
            old.transact(partial(_move_debts, new), ticket)


def _adopt(new: Table, old: Table, now: int) -> list[Table]:
    if new.words[ACCOUNTS]:
        return []
    new.words[SECRET], new.words[CLOCK_OFFSET] = old.words[SECRET], old.words[CLOCK_OFFSET]
    return [old]


def _copy_counters(old: Table, new: Table, entries: range, now: int) -> list[None]:
    """Kinds of entry cannot be told apart. One that is misread gets a tag that no key has."""
    for entry in entries:
        tag = old.tags[entry] ^ (0 if old.read(entry, Counter()).drain else BAN_MARK)
        if old.expiries[entry] > now and not new.find(tag):
            account = new.open_account(old.seeds[old.account_of(entry)])
            copies.save_as(new, _read(old, tag, b"", now), tag, account, now)
    return []


def _move_debts(new: LocalStore, old: Table, ticket: int, now: int) -> list[None]:
    entry = old.find(xxh3_64_intdigest(struct.pack("<2q", old.words[SECRET], ticket)))
    digest = struct.pack("<2q", old.stamps[entry], old.counts[entry])
    seed = old.seeds[old.account_of(entry)]
    tag = xxh3_64_intdigest(digest, seed)
    note, _ = _part(old, tag ^ _NOTE, now)
    if note.stamp != NEVER:
        return []
    copy = _read(old, tag, digest, now)
    for words, until in (_part(old, tag ^ mark, now) for mark in _DEBTS):
        if until:
            copy.debts.append(Debt(until, words.count, words.extra, words.drain))
            copy.until = max(copy.until, until)
    is_doubted = note.count == NEVER or any(debt.more or debt.less for debt in copy.debts)
    copy.state, copy.owes_ban = IN_DOUBT if is_doubted else OWING, True

    def save(table: Table, _: None, now: int) -> list[Copy]:
        if copies.owes(table, table.find(tag), now):
            return []
        copy.version = copy.owing_since = copies.next_version(table, now)
        copies.save_as(table, copy, tag, table.open_account(seed), now)
        return [copy]

    for mark in (_NOTE, *_DEBTS) if new.transact(save, None) else ():
        old.forget(tag ^ mark)
    return []


def _read(old: Table, tag: int, digest: bytes, now: int) -> Copy:
    copy = Copy(_ANY_RULE, digest, now + old.words[CLOCK_OFFSET], 0)
    counter, copy.until = _part(old, tag, now)
    copy.counter, copy.seen_at = counter, counter.stamp
    if counter.extra > MAX_COUNT:  # A fixed window kept the time of its figures there.
        copy.seen_at, counter.extra = counter.extra, 0
    ban, _ = _part(old, tag ^ BAN_MARK, now)
    copy.ban = Ban(ban.stamp if ban.stamp < NEVER else 0, ban.count > 0)
    copy.is_heavy = 2 * counter.count > counter.drain
    copy.resets = _part(old, tag ^ RESET_MARK, now)[0].stamp
    copy.slots = _part(old, tag ^ _SLOTS, now)[0]
    return copy


def _part(old: Table, tag: int, now: int) -> tuple[Counter, int]:
    """An entry's words, and when it expires on Redis's clock. Zeros if it is not live."""
    if (expires := old.expiries[entry := old.find(tag)]) <= now:
        return Counter(), 0
    return old.read(entry, Counter()), expires + old.words[CLOCK_OFFSET]
