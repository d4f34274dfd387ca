"""Keeping the ledger's copies in a table. Except where noted, the caller holds its lock.

A copy is one entry: the counter, and all else in the entry's notes. So it is written in one step,
and evicted whole. Times in it are on Redis's clock, and its expiry is on the host's.
"""

import struct
from typing import Final

from xxhash import xxh3_64_intdigest

from limitgate._core.charges import Ban, Counter, Rule
from limitgate._stores.ledger import IN_SYNC, Copy, Debt
from limitgate._stores.shm.layout import CLOCK_OFFSET, HEAVY, LIGHT, OWED_AT, PROTECTED, VERSION
from limitgate._stores.shm.table import Table

#: The notes' format. It is part of the table's name.
FORMAT_VERSION: Final = 1
NOTE_WORDS: Final = 20
# The positions of the notes. The slots take three words. From `_OWED` on they are used only while
# something is owed: `owing_since`, the digest in two words, and four for each of two debts.
_FLAGS, _SEEN_AT, _BAN, _RESETS, _VERSION, _DOUBTED_AT, _SLOTS = range(7)
_OWED: Final = 9
# The flags are the state, and these bits.
_STATE, _IS_HEAVY, _OWES_BAN, _IS_IMPOSED = 3, 4, 8, 16

_DIGEST: Final = struct.Struct("<2q")
# An empty counter is kept for this long, to tell which replies are older.
_LEAST_LIFE_US: Final = 5_000_000


def next_version(table: Table, now: int) -> int:
    """Versions follow the clock, so a new table repeats none that a receipt may hold."""
    version = table.words[VERSION] = max(table.words[VERSION] + 1, now)
    return version


def load(table: Table, rule: Rule, digest: bytes, now: int) -> Copy:
    offset, notes = table.words[CLOCK_OFFSET], table.notes
    copy = Copy(rule, digest, now + offset, table.words[VERSION])
    entry = table.find(xxh3_64_intdigest(digest, table.account(rule.label).seed))
    if table.expiries[entry] <= now:
        return copy
    at = entry * table.note_words
    flags = notes[at + _FLAGS]
    copy.counter, copy.until = table.read(entry, Counter()), table.expiries[entry] + offset
    copy.state, copy.is_heavy = flags & _STATE, flags & _IS_HEAVY != 0
    copy.seen_at, copy.resets = notes[at + _SEEN_AT], notes[at + _RESETS]
    copy.version, copy.doubted_at = notes[at + _VERSION], notes[at + _DOUBTED_AT]
    if notes[at + _BAN]:
        copy.ban = Ban(notes[at + _BAN], flags & _IS_IMPOSED != 0)
    if rule.algorithm.holds_slot:
        copy.slots = Counter(notes[at + _SLOTS], notes[at + _SLOTS + 1], notes[at + _SLOTS + 2])
    if flags & _STATE:
        copy.owing_since, _, _, *debts = [notes[at + word] for word in range(_OWED, NOTE_WORDS)]
        copy.debts = [Debt(*words) for words in (debts[:4], debts[4:]) if words[0]]
        copy.owes_ban = flags & _OWES_BAN != 0
    return copy


def save(table: Table, copy: Copy, now: int) -> None:
    account = table.account(copy.rule.label)
    save_as(table, copy, xxh3_64_intdigest(copy.digest, account.seed), account.number, now)


def save_as(table: Table, copy: Copy, tag: int, account: int, now: int) -> None:
    notes, ban, slots = table.notes, copy.ban, copy.slots
    flags = copy.is_heavy * _IS_HEAVY | copy.owes_ban * _OWES_BAN | ban.is_imposed * _IS_IMPOSED
    notes[_FLAGS], notes[_SEEN_AT], notes[_BAN] = flags | copy.state, copy.seen_at, ban.end_us
    notes[_RESETS], notes[_VERSION], notes[_DOUBTED_AT] = copy.resets, copy.version, copy.doubted_at
    notes[_SLOTS], notes[_SLOTS + 1], notes[_SLOTS + 2] = slots.stamp, slots.count, slots.extra
    if copy.state != IN_SYNC:
        table.words[OWED_AT] = max(table.words[OWED_AT], copy.version)
        owed = [copy.owing_since, *_DIGEST.unpack(copy.digest)]
        for debt in [*copy.debts, Debt(0), Debt(0)][:2]:
            owed += debt.until, debt.certain, debt.more, debt.less
        for word, value in enumerate(owed, _OWED):
            notes[word] = value
    is_heavy = copy.is_heavy or slots.count + slots.extra > 0
    rank = PROTECTED if ban.end_us > copy.now else HEAVY if is_heavy else LIGHT
    expires = max(max(copy.until, ban.end_us) - table.words[CLOCK_OFFSET], now + _LEAST_LIFE_US)
    table.write(table.entry_for(tag, now), copy.counter, expires, account, rank)


def owes(table: Table, entry: int, now: int) -> bool:
    flags: int = table.notes[entry * table.note_words + _FLAGS]
    return flags & _STATE != 0 and table.expiries[entry] > now


def debtors(table: Table, first: int, end: int, now: int) -> list[tuple[int, int, bytes]]:
    """For each of these entries that owes, its account's seed, its limit and its digest.

    This needs no lock, so each may have changed since.
    """
    found = []
    for entry in range(first, min(end, table.capacity + 1)):
        if owes(table, entry, now):
            at, limit = entry * table.note_words + _OWED, table.read(entry, Counter()).drain
            digest = _DIGEST.pack(table.notes[at + 1], table.notes[at + 2])
            found.append((table.seeds[table.account_of(entry)], limit, digest))
    return found
