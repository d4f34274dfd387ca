"""Looking at a table without counting in it: its statistics, and its keys."""

from collections.abc import Callable, Iterator
from typing import Any, Final, Protocol

from xxhash import xxh3_64_digest

from limitgate._core.charges import Charge, Rule
from limitgate._core.fingerprints import ALIAS
from limitgate._stores.shm import layout
from limitgate._stores.shm.table import Table

# While Redis is down, it is tried more often than this.
_UP_AFTER_US: Final = 2_000_000


class TableOwner(Protocol):
    table: Table

    def current_table(self) -> Table: ...
    def now_us(self) -> int: ...
    def transact(self, operation: Callable[..., list[Any]], items: Any) -> list[Any]: ...


class TableStats:
    def __init__(self, tallies: TableOwner, counters: TableOwner | None = None) -> None:
        """With Redis, the outcomes are in one table and the counters in another."""
        self._tallies, self._counters = tallies, counters or tallies

    def totals(self) -> dict[str, int]:
        table, words = self._counters.current_table(), self._tallies.current_table().words
        return {event: words[word] for event, word in layout.EVENTS.items()} | {
            "evictions": table.words[layout.EVICTIONS],
            "counters": table.count_live(self._counters.now_us()),
            "capacity": table.capacity,
        }

    def outcomes(self, rules: list[Rule]) -> list[dict[str, int]]:
        table, size = self._tallies.current_table(), layout.TALLIES_EACH
        firsts = [table.account_number(table.seed_of(rule.label)) * size for rule in rules]
        return [dict(zip(layout.OUTCOMES, table.tallies[at:], strict=False)) for at in firsts]

    def count(self, event: str) -> None:
        self._tallies.transact(_add_one, layout.EVENTS[event])

    def note_failure(self, errors: int) -> None:
        """Note that Redis has failed, and in how many operations."""
        self._tallies.table.words[layout.STORE_FAILED_AT] = self._tallies.now_us()
        self._tallies.table.words[layout.STORE_ERRORS] += errors

    def is_up(self) -> bool:
        failed_at = self._tallies.table.words[layout.STORE_FAILED_AT]
        return not 0 <= self._tallies.now_us() - failed_at <= _UP_AFTER_US


def _add_one(table: Table, word: int, now: int) -> list[None]:
    table.words[word] += 1
    return []


class TableKeys:
    """These need no lock."""

    def __init__(self, owner: TableOwner) -> None:
        self._owner = owner

    def alias(self, charge: Charge) -> bytes:
        return ALIAS + xxh3_64_digest(charge.key, self._owner.table.seed_of(charge.rule.label))

    def aliases(self, rules: list[Rule]) -> Iterator[tuple[Rule, bytes]]:
        table, now = self._owner.table, self._owner.now_us()
        accounts = {}
        for rule in rules:
            for label, mark in ((rule.label, 0), layout.side_of(rule.label, rule.window_us)):
                accounts[table.account_number(table.seed_of(label))] = rule, mark
        for entry in range(1, table.used_entries() + 1):
            if table.expiries[entry] > now and (found := accounts.get(table.account_of(entry))):
                rule, mark = found
                if table.marks[entry] >> layout.DRAIN_SHIFT:  # Only a counter has a drain.
                    yield rule, ALIAS + (table.tags[entry] ^ mark).to_bytes(8)
                elif (table.marks[entry] & layout.QUEUE_MASK) % layout.RANKS == layout.PROTECTED:
                    yield rule, ALIAS + (table.tags[entry] ^ layout.BAN_MARK).to_bytes(8)
