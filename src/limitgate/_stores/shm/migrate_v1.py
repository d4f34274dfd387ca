"""Taking over the counts in a table of format 1, which workers of 0.1.0 may still be using.

Such a table is never written or locked here. Its tags are made as they are in format 2, so they
carry over along with the secret that seeds them. It stays until its counters have expired, so that
a rollback goes on from them, and with the same secret.
"""

import contextlib
import mmap
import os
import struct
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import PurePath
from typing import Any

from limitgate._core.charges import Counter
from limitgate._core.logs import log
from limitgate._stores.shm import resize
from limitgate._stores.shm.directory import name_for, opened, paths_of
from limitgate._stores.shm.layout import HEAVY, LIGHT, PROTECTED, SECRET, TAKEN_OVER
from limitgate._stores.shm.resize import Stored, Tally
from limitgate._stores.shm.table import Table

# magic, size, whether the content outlasts its users, secret, capacity, entries ever used
_HEADER = struct.Struct("16sqx?102xqqq")
# The five words of an entry that were being written, and that entry's position in words.
_JOURNAL, _JOURNAL_AT = struct.Struct("6q"), 256
_TALLY, _TALLIES_AT = struct.Struct("Q3q"), 320
_HEADS_AT = _TALLIES_AT + 12_000 * _TALLY.size
# tag, stamp, count, extra, drain, expiry, and the share of its limit that is left (-1 if blocked)
_ENTRY = struct.Struct("Q5qf4x")
# An entry does not say whose it is. It stays in this account until its policy writes it.
_UNKNOWN_POLICY = 1
# Other workers wait for the table's lock meanwhile.
_MERGED_AT_ONCE = 200


class OldTable:
    def __init__(self, fd: int) -> None:
        self._memory = memory = mmap.mmap(fd, 0, access=mmap.ACCESS_READ)
        magic, size, lasting, self.secret, capacity, used = _HEADER.unpack_from(memory)
        first = _HEADS_AT + (capacity + 1) // 2 * 8
        self._positions = range(first, first + used * _ENTRY.size, _ENTRY.size)
        is_whole = 0 <= used <= capacity and first + capacity * _ENTRY.size == size <= len(memory)
        if magic.rstrip(b"\0") != b"limitgate 1" or not lasting or not is_whole:
            raise ValueError("not a lasting table of format 1")

    def merge_into(self, table: Table, transact: Callable[[Any, Any], object], now: int) -> None:
        """A table that has not changed is not merged again, which would undo resets and refunds."""
        tallies = self._memory[_TALLIES_AT:_HEADS_AT]
        checksum = zlib.crc32(tallies) + 1  # Every decision changes a tally.
        if table.words[TAKEN_OVER] == checksum:
            return
        if self.secret == table.words[SECRET]:
            rows = _TALLY.iter_unpack(tallies)
            transact(resize.merge_tallies, [Tally(seed, counts) for seed, *counts in rows if seed])
            entries = self.entries(now)
            while some := list(islice(entries, _MERGED_AT_ONCE)):
                transact(resize.merge, some)
        else:
            log.warning(
                "Release 0.1.0 has counted in a table that it made after this release's. "
                "Those counts cannot be added, so this release goes on from its own."
            )
        transact(_note_merged, checksum)

    def entries(self, now: int) -> Iterator[Stored]:
        *journal, torn = _JOURNAL.unpack_from(self._memory, _JOURNAL_AT)
        for at in self._positions:
            tag, *words, room = _ENTRY.unpack_from(self._memory, at)
            *state, expires = journal if at == torn * 8 else words
            if expires > now:
                rank = PROTECTED if room < 0 else HEAVY if room < 0.5 else LIGHT
                yield Stored(tag, Counter(*state), expires, _UNKNOWN_POLICY, rank)


def identities_of(policy_file: str) -> tuple[str, ...]:
    """Format 1 knew a relative path by the real working directory, which no link led to."""
    paths = [policy_file]
    with contextlib.suppress(FileNotFoundError):  # The working directory has been deleted.
        for parent in PurePath(policy_file).parents:
            if os.path.realpath(parent) == os.getcwd():
                paths.append(os.path.abspath(os.path.relpath(policy_file, parent)))
    return tuple(f"file {path}" for path in paths)


def find(identities: Iterable[str]) -> OldTable | None:
    for identity in identities:
        path = paths_of(name_for(f"counters {identity}", 1))[0]
        with contextlib.suppress(OSError, ValueError, struct.error), opened(path) as fd:
            return OldTable(fd)
    return None


def has_counts(fd: int) -> bool:
    """Whether a file is a lasting table of format 1 with a counter that is yet to expire."""
    with contextlib.suppress(ValueError, struct.error):
        return any(OldTable(fd).entries(time.time_ns() // 1000))
    return False


def _note_merged(table: Table, checksum: int, now: int) -> list[object]:
    table.words[TAKEN_OVER] = checksum
    return []
