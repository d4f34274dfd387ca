"""Carrying counts from one table into another, which may be of another size or format."""

from collections.abc import Iterable, Iterator
from typing import Final, NamedTuple

from limitgate._core.charges import Counter
from limitgate._stores.shm import layout
from limitgate._stores.shm.region import BODY_AT
from limitgate._stores.shm.table import Table

# The words of a header that hold for its counts in any table.
_CARRIED_WORDS: Final = (
    layout.SECRET,
    layout.EVICTIONS,
    layout.RESETS,
    *layout.EVENTS.values(),
    layout.TAKEN_OVER,
    layout.CLOCK_OFFSET,
    layout.VERSION,
    layout.OWED_AT,
    *layout.OLD_QUEUE,
)


class Stored(NamedTuple):
    """A live entry."""

    tag: int
    counter: Counter
    expires: int
    #: The seed of its account.
    seed: int
    rank: int
    notes: Iterable[int] = ()


class Tally(NamedTuple):
    seed: int
    outcomes: list[int]


def copy(source: Table, target: Table, now: int) -> None:
    """Fill an empty table from one that nobody counts in.

    After a reboot only the entries are trusted, and not the chains and queues that link them.
    """
    if source.capacity == target.capacity and source.region.is_of_this_boot():
        target.region.memory[BODY_AT:] = memoryview(source.region.memory)[BODY_AT:]
        return
    source.recover()
    for word in _CARRIED_WORDS:
        target.words[word] = source.words[word]
    merge_tallies(target, _tallies(source), now)  # This gives the accounts the same numbers.
    for account, until in enumerate(source.bans_until):
        target.bans_until[account] = until
    merge(target, _entries(source, now), now)


def merge(table: Table, entries: Iterable[Stored], now: int) -> list[None]:
    """Of two counters with one tag, the one that has spent more is kept."""
    numbers: dict[int, int] = {}
    for each in entries:
        known = table.find(each.tag)
        if (each.expires, each.counter.count) > (table.expiries[known], table.counts[known]):
            if each.seed not in numbers:
                numbers[each.seed] = table.open_account(each.seed)
            for word, value in enumerate(each.notes):
                table.notes[word] = value
            entry = table.entry_for(each.tag, now)
            table.write(entry, each.counter, each.expires, numbers[each.seed], each.rank)
    return []


def merge_tallies(table: Table, tallies: Iterable[Tally], now: int) -> list[None]:
    for seed, outcomes in tallies:
        for at, number in enumerate(outcomes, table.open_account(seed) * layout.TALLIES_EACH):
            table.tallies[at] = max(table.tallies[at], number)
    return []


def _tallies(table: Table) -> Iterator[Tally]:
    for account in range(1, table.words[layout.ACCOUNTS] + 1):
        outcomes = table.tallies[account * layout.TALLIES_EACH :][: layout.TALLIES_EACH]
        yield Tally(table.seeds[account], list(outcomes))


def _entries(table: Table, now: int) -> Iterator[Stored]:
    for entry in range(1, table.used_entries() + 1):
        if table.expiries[entry] <= now:
            continue
        account, rank = divmod(table.marks[entry] & layout.QUEUE_MASK, layout.RANKS)
        counter, expires = table.read(entry, Counter()), table.expiries[entry]
        notes = table.notes[entry * table.note_words :][: table.note_words]
        yield Stored(table.tags[entry], counter, expires, table.seeds[account], rank, notes)
