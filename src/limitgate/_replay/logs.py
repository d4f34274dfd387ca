"""Reading access logs as one stream in time order, in memory that does not grow with them.

A balancer writes thousands of files, each for a few minutes. So the next batch always comes from
the log that is furthest behind, and a log is opened only when the replay nears its first line.
"""

import bisect
import contextlib
import heapq
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

from limitgate._replay.entries import Entry, LogError
from limitgate._replay.files import LogFile
from limitgate._replay.formats import WITHOUT_ZONE
from limitgate._replay.reader import Hints, Reader

#: How many lines, over all logs, a line may come after its place in time.
REORDERED_LINES = 100_000

_BATCH_LINES = 1000
_SAMPLED_LINES = 50
_time = attrgetter("time_us")


class Logs:
    """`on_progress` gets the number of bytes just read. Iterating may raise `LogError`."""

    def __init__(
        self, paths: Sequence[str], hints: Hints, on_progress: Callable[[int], object]
    ) -> None:
        self._paths = list({os.path.realpath(path): path for path in paths}.values())
        self._hints = hints
        self._on_progress = on_progress
        self.skipped = 0
        self.first_skipped: str | None = None
        self.notes: list[str] = []
        if len(self._paths) < len(paths):
            self.notes.append("a log that was named more than once was read once")

    def __iter__(self) -> Iterator[Entry]:
        return itertools.chain.from_iterable(self._sorted())

    def _sorted(self) -> Iterator[list[Entry]]:
        logs = [(self._start(path), n, self._read(path)) for n, path in enumerate(self._paths)]
        heapq.heapify(logs)
        waiting: list[Entry] = []
        fresh: list[Entry] = []
        while logs:
            reached, number, batches = logs[0]
            if len(fresh) * 4 >= max(len(waiting), REORDERED_LINES):
                _merge(waiting, fresh)
                ready = max(bisect.bisect(waiting, reached, key=_time) - REORDERED_LINES, 0)
                yield waiting[:ready]
                del waiting[:ready]
            if (entries := next(batches, None)) is None:
                heapq.heappop(logs)
            elif entries:
                # The median, because a few lines may be far from their place.
                entries.sort(key=_time)
                heapq.heapreplace(logs, (entries[len(entries) // 2].time_us, number, batches))
                fresh += entries
        _merge(waiting, fresh)
        yield waiting

    def _start(self, path: str) -> int:
        """About when a log begins, or 0 if it cannot be looked at twice."""
        if path == "-" or not os.path.isfile(path):
            return 0
        with contextlib.closing(LogFile(path).batches(_SAMPLED_LINES)) as batches:
            return min(map(_time, Reader(path, self._hints).read(next(batches, []))), default=0)

    def _read(self, path: str) -> Iterator[list[Entry]]:
        file, reader, reported = LogFile(path), Reader(path, self._hints), 0
        for lines in file.batches(_BATCH_LINES):
            self._on_progress(file.position - reported)
            reported = file.position
            yield reader.read(lines)
        try:
            reader.check()
        except LogError as error:
            if file.damage:
                raise LogError(f"{path} is damaged ({file.damage}), and {error}") from None
            raise
        self._add_notes(path, reader, file.damage)

    def _add_notes(self, path: str, reader: Reader, damage: str) -> None:
        self.skipped += reader.skipped
        self.first_skipped = self.first_skipped or reader.first_skipped or None
        if damage:
            self.notes.append(f"{path} is damaged, and was read only in part: {damage}")
        if len(reader.formats) > 1:
            self.notes.append(
                f"{path} mixes formats ({', '.join(sorted(reader.formats))}); "
                "a request that two servers logged was counted twice"
            )
        for name in reader.formats.intersection(WITHOUT_ZONE):
            note = f"{name} logs no time zone, so its times were read as UTC"
            if note not in self.notes:
                self.notes.append(note)


def _merge(waiting: list[Entry], fresh: list[Entry]) -> None:
    """Move `fresh` into the sorted `waiting`, of which it usually overlaps only the end."""
    start = bisect.bisect(waiting, min(map(_time, fresh), default=0), key=_time)
    waiting[start:] = sorted(waiting[start:] + fresh, key=_time)
    fresh.clear()
