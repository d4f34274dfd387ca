"""Taking over the counts of a table of format 1."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from limitgate._core.logs import log
from limitgate._stores.shm import files, moving
from limitgate._stores.shm.format1 import OldTable
from limitgate._stores.shm.layout import SECRET, TAKEN_OVER
from limitgate._stores.shm.table import Table

# Other workers wait for the table's lock meanwhile.
_MERGED_AT_ONCE = 200


def find(identities: Iterable[str]) -> OldTable | None:
    tables = (files.open_former(f"counters {identity}") for identity in identities)
    return next((table for table in tables if table is not None), None)


def merge(former: OldTable, table: Table, transact: Callable[[Any, Any], object], now: int) -> None:
    """A table that has not changed is not merged again, which would undo resets and refunds."""
    fingerprint = former.fingerprint()
    if table.words[TAKEN_OVER] == fingerprint:
        return
    if former.secret == table.words[SECRET]:
        transact(moving.merge_tallies, former.tallies())
        entries = former.entries(now)
        while some := list(islice(entries, _MERGED_AT_ONCE)):
            transact(moving.merge, some)
    else:
        log.warning(
            "Release 0.1.0 has counted in a table that it made after this release's. "
            "Those counts cannot be added, so this release goes on from its own."
        )
    transact(_note, fingerprint)


def _note(table: Table, fingerprint: int, now: int) -> list[object]:
    table.words[TAKEN_OVER] = fingerprint
    return []
