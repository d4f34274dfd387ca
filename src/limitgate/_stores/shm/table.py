# cython: wraparound=False
"""A hash table of counters in one block of memory.

Nothing is ever freed: an entry past its expiry is simply available. Entry 0 stands for none, and
reads as expired. Except where noted, the caller holds the region's lock.

A holder may be killed between any two instructions. So every change is either one aligned store,
or a step that is noted first and may be repeated, which the next holder finishes. At worst a death
leaves an entry out of its chain, to be reused like any other, or an account's holding off by one.
"""

import struct
from typing import Any, Final

from xxhash import xxh3_64_intdigest

from limitgate._core.algorithms import ALGORITHMS
from limitgate._core.charges import Charge, Counter, Verdict
from limitgate._core.fingerprints import ALIAS
from limitgate._stores.shm import layout
from limitgate._stores.shm.layout import (
    ACCOUNTS,
    DRAIN_SHIFT,
    ENTRY_WORDS,
    EPOCH,
    EPOCH_SHIFT,
    EPOCHS,
    EVICTIONS,
    HAND,
    HEAVY,
    INSERTS,
    JOURNAL,
    LARGEST,
    LIGHT,
    MOST_ACCOUNTS,
    NOTE_WORDS,
    PLACE_MASK,
    PROTECTED,
    QUEUE_MASK,
    RANKS,
    RESETS,
    SEARCHED_AT,
    SECRET,
    STEP,
    WRITTEN,
)
from limitgate._stores.shm.region import Region

# Where "l" is 64 bits wide, it converts large numbers much faster than "q".
_WORD: Any = "l" if struct.calcsize("l") == 8 else "q"

# Compiled, this copy is a C integer, which a decision compares at no cost.
_ALIAS_MARK: Final = ALIAS[0]

# The steps of a write.
_WRITING: Final = 1
_LEAVING_QUEUE: Final = 2
_JOINING_QUEUE: Final = 3

# Chains hold one entry on average, and chance never makes one this long.
_LONGEST_CHAIN: Final = 1000
_SEARCHED_ENTRIES: Final = 512
_SEARCH_PAUSE_US: Final = 1000
# Each eviction compares the largest account with this many others, in turn.
_RIVALS: Final = 4
# A rank is spared while it holds no more than one in this many of its account's entries. Otherwise
# a table full of blocked clients would forget each new one before it could reach its limit.
_SPARED_SHARE: Final = 16


class Account:
    """A policy's place in one table."""

    def __init__(self, number: int, seed: int) -> None:
        self.number = number
        #: With a key, this gives the tag of its counter.
        self.seed = seed
        #: The policy's accounts under other algorithms, as found when there were `known` in all.
        self.siblings: list[Account] = []
        self.known = 0


def tag_of(key: bytes, account: Account) -> int:
    if key and key[0] == _ALIAS_MARK:
        return int.from_bytes(key[1:])
    return xxh3_64_intdigest(key, account.seed)


class Row(Verdict):
    """A verdict, and where the table keeps its counter. Only the table's operations see this."""

    account: int
    entry: int
    #: That of the key's first counter. Its other entries' tags derive from it.
    tag: int
    #: If not 0, the figures are from a side counter with this tag.
    side_tag: int


class Table:
    """A damaged table raises `IndexError`."""

    def __init__(self, region: Region) -> None:
        self.region = region
        self.latch = region.lock.latch
        self.accounts: dict[str, Account] = {}
        #: Set when this process drops a live counter, for the caller to log once it has unlocked.
        self.evicted = False
        view = memoryview(region.memory)
        self.words: memoryview = view[: layout.SEEDS_AT].cast(_WORD)
        self.note_words: int = self.words[NOTE_WORDS]
        self.capacity = layout.capacity_of(len(view), self.note_words)
        entries, notes_at = self.capacity + 1, layout.size_for(self.capacity)
        #: `note_words` more for each entry. Those of entry 0 are what `write` stores next.
        self.notes: memoryview = view[notes_at:].cast(_WORD)
        self._journal: memoryview = view[JOURNAL * 8 : (JOURNAL + 5) * 8].cast(_WORD)
        self.seeds = view[layout.SEEDS_AT : layout.TALLIES_AT].cast("Q")
        self.tallies: memoryview = view[layout.TALLIES_AT : layout.BANS_AT].cast(_WORD)
        #: For each account, a time after which it has no imposed ban or side counter to look for.
        self.bans_until: memoryview = view[layout.BANS_AT : layout.HOLDINGS_AT].cast(_WORD)
        self._holdings = view[layout.HOLDINGS_AT : layout.LENGTHS_AT].cast("i")
        self._lengths = view[layout.LENGTHS_AT : layout.ENTRIES_AT].cast("i")

        end = layout.ENTRIES_AT + entries * ENTRY_WORDS * 8
        self.tags = view[layout.ENTRIES_AT : end].cast("Q")[::ENTRY_WORDS]
        fields: memoryview = view[layout.ENTRIES_AT : end].cast(_WORD)
        self.stamps = fields[1::ENTRY_WORDS]
        self.counts = fields[2::ENTRY_WORDS]
        self.extras = fields[3::ENTRY_WORDS]
        self.marks = fields[4::ENTRY_WORDS]
        self.expiries = fields[5::ENTRY_WORDS]

        numbers = view[end:notes_at].cast("I")
        self._heads = numbers[:entries]
        self._links = numbers[entries : 2 * entries]
        # A queue is a ring of entries, closed by a node of its own that follows the last entry.
        self._older = numbers[2 * entries :: 2]
        self._newer = numbers[2 * entries + 1 :: 2]

    def account(self, label: str) -> Account:
        account = self.accounts.get(label)
        if account is None:
            seed = self.seed_of(label)
            account = self.accounts[label] = Account(self.open_account(seed), seed)
            for sibling in self.siblings(label):
                self.expect_bans(account.number, self.bans_until[sibling.number])
        return account

    def siblings(self, label: str) -> list[Account]:
        """The accounts that the same policy has under other algorithms."""
        account = self.account(label)
        if account.known != self.words[ACCOUNTS]:
            start = label.rpartition("\n")[0]
            seeds = {self.seed_of(f"{start}\n{name}") for name in ALGORITHMS} - {account.seed}
            found = [Account(self.account_number(seed), seed) for seed in seeds]
            account.siblings = [each for each in found if each.number]
            account.known = self.words[ACCOUNTS]
        return account.siblings

    def seed_of(self, label: str) -> int:
        secret = self.words[SECRET].to_bytes(8, signed=True)
        return xxh3_64_intdigest(label.encode(errors="surrogatepass"), int.from_bytes(secret))

    def account_number(self, seed: int) -> int:
        """0 if there is no such account. Needs no lock."""
        used = max(0, min(self.words[ACCOUNTS], MOST_ACCOUNTS))  # The word may be damaged.
        end = layout.SEEDS_AT + 8 * (used + 1)
        at = self.region.memory.find(struct.pack("Q", seed), layout.SEEDS_AT, end)
        return max(0, at - layout.SEEDS_AT) // 8

    def open_account(self, seed: int) -> int:
        if number := self.account_number(seed):
            return number
        if self.words[ACCOUNTS] < MOST_ACCOUNTS:
            number = self.words[ACCOUNTS] + 1
            for rank in range(RANKS):
                node = self._node_of(number * RANKS + rank)
                self._older[node] = self._newer[node] = node
            self.words[ACCOUNTS] = number
        else:  # Most belong to policies that have since been renamed, so one is reused.
            number = seed % MOST_ACCOUNTS + 1
            for outcome in range(layout.TALLIES_EACH):
                self.tallies[number * layout.TALLIES_EACH + outcome] = 0
            self.bans_until[number] = max(self.bans_until)
        self.seeds[number] = seed
        return number

    def expect_bans(self, account: int, until: int) -> None:
        """Once accounts are being reused, processes may know a policy by different ones."""
        is_crowded = self.words[ACCOUNTS] == MOST_ACCOUNTS
        for number in range(1, MOST_ACCOUNTS + 1) if is_crowded else (account,):
            self.bans_until[number] = max(self.bans_until[number], until)

    def find(self, tag: int) -> int:
        entry, steps = self._heads[tag % self.capacity], 0
        while entry and self.tags[entry] != tag:
            entry, steps = self._links[entry], steps + 1
            if steps > _LONGEST_CHAIN:
                raise IndexError("a chain runs in a circle")
        return entry

    def look_up(self, charge: Charge, now: int) -> Row:
        """The counter that a charge is for, which is empty if it has expired."""
        account = self.accounts.get(charge.rule.label)
        if account is None:
            account = self.account(charge.rule.label)
        row = Row.__new__(Row)
        row.tag = tag_of(charge.key, account)
        row.account, row.side_tag = account.number, 0
        row.entry = self.find(row.tag)
        row.rule = charge.rule
        row.now_us = now
        row.resets = self.words[RESETS]
        if self.expiries[row.entry] > now:
            self.read(row.entry, row)
        else:
            row.stamp = now
            row.count = row.extra = row.drain = 0
        return row

    def read(self, entry: int, into: Counter) -> Counter:
        into.stamp = self.stamps[entry]
        into.count = self.counts[entry]
        into.extra = self.extras[entry]
        into.drain = self.marks[entry] >> DRAIN_SHIFT
        return into

    def account_of(self, entry: int) -> int:
        return (self.marks[entry] & QUEUE_MASK) // RANKS

    def entry_for(self, tag: int, now: int) -> int:
        """The entry to write a tag's counter to. In a full table, this evicts another."""
        return self.find(tag) or self._insert(tag, now)

    def write(self, entry: int, counter: Counter, expires: int, account: int, rank: int) -> None:
        """An entry moves to the back of its queue at most once in an epoch.

        Epochs pass only as new keys arrive, so steady clients pay nothing for the order.
        """
        place = self.words[EPOCH] | account * RANKS + rank
        earlier_place = self.marks[entry] & PLACE_MASK
        is_moving = place != earlier_place or not self.expiries[entry]
        marks = counter.drain << DRAIN_SHIFT | place
        self._journal[0] = counter.stamp
        self._journal[1] = counter.count
        self._journal[2] = counter.extra
        self._journal[3] = marks
        self._journal[4] = expires
        self.words[WRITTEN] = entry
        self.words[STEP] = _WRITING
        self.stamps[entry] = counter.stamp
        self.counts[entry] = counter.count
        self.extras[entry] = counter.extra
        self.marks[entry] = marks
        self.expiries[entry] = expires
        if self.note_words:
            self._write_notes(entry)
        if is_moving:
            self._count_move(earlier_place & QUEUE_MASK, place & QUEUE_MASK)
            self._leave_queue(entry)
            self._join_queue(entry)
        self.words[STEP] = 0

    def forget(self, tag: int) -> None:
        if entry := self.find(tag):
            self.expiries[entry] = 0
            self.words[HAND] = entry - 1

    def recover(self) -> None:
        """Finish the write that an earlier holder left undone."""
        step, entry = self.words[STEP], self.words[WRITTEN]
        if step == _WRITING:
            self.stamps[entry], self.counts[entry], self.extras[entry], *rest = self._journal
            self.marks[entry], self.expiries[entry] = rest
            self._write_notes(entry)
        if step in (_WRITING, _LEAVING_QUEUE):
            self._leave_queue(entry)
        if step:
            self._join_queue(entry)
        self.words[STEP] = 0

    def used_entries(self) -> int:
        return min(self.words[INSERTS], self.capacity)

    def count_live(self, now: int) -> int:
        """How many entries are yet to expire. Needs no lock."""
        live = 0
        for entry in range(1, self.used_entries() + 1):
            live += self.expiries[entry] > now
        return live

    def _write_notes(self, entry: int) -> None:
        for word in range(self.note_words):
            self.notes[entry * self.note_words + word] = self.notes[word]

    def _node_of(self, queue: int) -> int:
        return self.capacity + 1 + queue

    def _leave_queue(self, entry: int) -> None:
        self.words[STEP] = _LEAVING_QUEUE
        older, newer = self._older[entry], self._newer[entry]
        self._newer[older] = newer
        self._older[newer] = older

    def _join_queue(self, entry: int) -> None:
        self.words[STEP] = _JOINING_QUEUE
        node = self._node_of(self.marks[entry] & QUEUE_MASK)
        newest = self._older[node]
        if newest != entry:
            self._older[entry] = newest
            self._newer[entry] = node
            self._newer[newest] = entry
            self._older[node] = entry

    def _count_move(self, left: int, joined: int) -> None:
        """An entry that was never used leaves a queue of account 0, which is nobody's."""
        if left != joined:
            self._lengths[left] -= 1
            self._lengths[joined] += 1
            self._holdings[left // RANKS] -= 1
            self._holdings[joined // RANKS] += 1
            self._challenge(joined // RANKS)

    def _challenge(self, account: int) -> None:
        if self._holdings[account] > self._holdings[self.words[LARGEST]]:
            self.words[LARGEST] = account

    def _insert(self, tag: int, now: int) -> int:
        """Add an expired entry for a tag that has none."""
        entry = self.words[INSERTS] = self.words[INSERTS] + 1
        self.words[EPOCH] = entry // (2 * self.capacity // EPOCHS + 1) % EPOCHS << EPOCH_SHIFT
        if entry > self.capacity:
            entry = self._any_expired(now) or self._victim()
            if self.expiries[entry] > now:
                self.words[EVICTIONS] += 1
                self.evicted = True
            self.expiries[entry] = 0
            self._leave_chain(entry)
        head = tag % self.capacity
        self.tags[entry] = tag
        self._links[entry] = self._heads[head]
        self._heads[head] = entry
        return entry

    def _leave_chain(self, entry: int) -> None:
        tag = self.tags[entry]
        before = self._heads[tag % self.capacity]
        if before == entry:
            self._heads[tag % self.capacity] = self._links[entry]
        elif self.find(tag) == entry:
            while self._links[before] != entry:
                before = self._links[before]
            self._links[before] = self._links[entry]

    def _any_expired(self, now: int) -> int:
        """Neighbours tend to expire together, so the search goes on from the last one found."""
        capacity = self.capacity
        entry = self.words[HAND] = self.words[HAND] % capacity + 1
        if self.expiries[entry] <= now:
            return entry
        # Searching a table that is full of live counters on every insert would not pay.
        if 0 <= now - self.words[SEARCHED_AT] < _SEARCH_PAUSE_US:
            return 0
        stride = capacity // _SEARCHED_ENTRIES or 1
        for _ in range(capacity // stride):
            entry = (entry + stride - 1) % capacity + 1
            if self.expiries[entry] <= now:
                self.words[HAND] = entry
                return entry
        self.words[SEARCHED_AT] = now
        return 0

    def _victim(self) -> int:
        """The least recently used entry of the lowest rank, in the account that holds the most."""
        accounts = self.words[ACCOUNTS]
        for turn in range(min(accounts, _RIVALS)):
            self._challenge((self.words[INSERTS] * _RIVALS + turn) % accounts + 1)
        account = self.words[LARGEST]
        first, spared = account * RANKS, self._holdings[account] // _SPARED_SHARE
        if self._lengths[first + LIGHT] > spared:
            rank = LIGHT
        elif self._lengths[first + HEAVY] > spared:
            rank = HEAVY
        else:
            rank = PROTECTED
        if rank == PROTECTED and self.note_words and (entry := self._any_without_ban()):
            return entry
        for turn in range(RANKS):  # After a death, a queue's length may be off.
            oldest = self._newer[self._node_of(first + (rank + turn) % RANKS)]
            if 0 < oldest <= self.capacity:
                return oldest
        return self.words[HAND]

    def _any_without_ban(self) -> int:
        """In the ledger only bans are protected, and they go after every other entry."""
        for rank in (LIGHT, HEAVY):
            for account in range(1, self.words[ACCOUNTS] + 1):
                oldest = self._newer[self._node_of(account * RANKS + rank)]
                if 0 < oldest <= self.capacity:
                    return oldest
        return 0
