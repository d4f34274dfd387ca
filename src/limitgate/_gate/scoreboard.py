"""What the gate's processes count, in memory that they all share.

Each process writes only to its own row, so counting takes no lock. A worker's replacement goes on
in the same row, so no total ever falls.
"""

import mmap
from typing import Final

#: The upper bounds of the latency histogram's buckets. One more bucket takes the rest.
BOUNDS_US: Final = (
    *(1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000),
    *(1_000_000, 2_500_000, 5_000_000, 10_000_000, 30_000_000),
)

# Positions in a row.
HEARTBEATS: Final = 0
CONNECTIONS: Final = 1
CONNECTION_LIMIT: Final = 2
ACCEPTED: Final = 3
SHED: Final = 4
DROPPED_ACCESS_LINES: Final = 5
DROPPED_MESSAGES: Final = 6
LATENCY_SUM_US: Final = 7
LATENCY_BUCKETS: Final = 8
#: A status is its own position, from here to 999.
STATUSES: Final = 100
BACKENDS: Final = 1000

# Positions among one backend's words.
ADDRESSES: Final = 0
ADDRESSES_UP: Final = 1
IN_FLIGHT: Final = 2
ERRORS: Final = 3
# With eight, a row is a whole number of cache lines.
_BACKEND_WORDS: Final = 8


def backend_position(backend: int, word: int) -> int:
    return BACKENDS + backend * _BACKEND_WORDS + word


class Scores:
    """One process's row."""

    def __init__(self, words: memoryview, number: int) -> None:
        #: The supervisor has 0, and the workers follow.
        self.number = number
        self.words = words

    def add(self, position: int, amount: int) -> None:
        self.words[position] += amount

    def clear_gauges(self) -> None:
        """The row's process has ended."""
        self.words[CONNECTIONS] = self.words[CONNECTION_LIMIT] = 0
        for first in range(BACKENDS, len(self.words), _BACKEND_WORDS):
            for word in (ADDRESSES, ADDRESSES_UP, IN_FLIGHT):
                self.words[first + word] = 0


class Scoreboard:
    """Every process's row. It is made before the workers are forked, so that they share it."""

    def __init__(self, rows: int, backends: int) -> None:
        width = backend_position(backends, 0)
        words = memoryview(mmap.mmap(-1, 8 * width * rows)).cast("q")
        self.rows = [Scores(words[n * width :][:width], n) for n in range(rows)]

    def column(self, position: int) -> list[int]:
        return [row.words[position] for row in self.rows]

    def total(self, position: int) -> int:
        return sum(self.column(position))
