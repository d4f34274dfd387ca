"""The order in which a process's waiters ask the store. There is no I/O here.

Waiters with the same set of counters stand in one line, in order of arrival. The first of a line
also stands in the queue of the one counter that now holds it back. It may ask once no older waiter
heads the queue of any of its counters. So a caller that its own key holds back is in nobody else's
way, and the store hears from one waiter for each queue.
"""

import bisect
import threading
from collections import Counter
from collections.abc import Hashable
from operator import attrgetter
from typing import Final

from limitgate._core.charges import Charge, Correction
from limitgate._core.logs import Notice
from limitgate._core.process import process
from limitgate._engine.sleeper import Sleeper

#: The most requests that wait in a process. Callers from code are the program's own to bound.
MAX_REQUESTS: Final = 10_000
#: A head that is this late is on an event loop that is blocked or has stopped.
_STALLED_US: Final = 1_000_000

_log_full = Notice("%d requests are waiting in this process, so more are refused.", every_s=60)

#: A store's `identity`, a rule's label and a key.
CounterId = tuple[object, str, bytes]
Line = tuple[CounterId, ...]


class QueueEntry:
    """One waiter's place."""

    def __init__(
        self, number: int, counters: dict[int, CounterId], sleeper: Sleeper, is_request: bool
    ) -> None:
        """`counters` are those that it may wait for, by the index of their charges."""
        self.number = number
        self.counters = counters
        self.line = tuple(counters.values())
        self.sleeper = sleeper
        self.is_request = is_request
        #: The counter in whose queue it stands.
        self.counter: CounterId | None = None
        #: What it adds to the backlogs.
        self.costs: dict[Hashable, int] = {}
        #: When each counter first said that it would have room, to it or to a head that gave up.
        self.promised_us: dict[CounterId, int] = {}
        #: When its sleep ends.
        self.wakes_us = 0


class Queues:
    def __init__(self) -> None:
        self.after_fork()

    def after_fork(self) -> None:
        # Reentrant, as the garbage collector may close a waiter's generator at any time.
        self._lock = threading.RLock()
        #: The lines, and the counters' queues. None is empty.
        self.entries: dict[Hashable, list[QueueEntry]] = {}
        #: The costs that wait: by the counter that delays them most, and by line and counter.
        self._backlogs: Counter[Hashable] = Counter()
        self._waiters = self._requests = 0

    def are_clear(self, line: Line) -> bool:
        """Whether nobody waits ahead of a newcomer."""
        return self.entries.keys().isdisjoint((line, *line))

    def backlog(self, line: Line, counter: CounterId) -> int:
        """The cost that a counter must serve before a newcomer, as far as that is certain."""
        return max(self._backlogs[counter], self._backlogs[line, counter])

    def has_room(self, entry: QueueEntry) -> bool:
        """A line gets half of the room that the others leave, so one client cannot take it all."""
        is_full = len(self.entries.get(entry.line, ())) >= MAX_REQUESTS - self._requests
        if is_full and entry.is_request:
            _log_full(self._requests)
        return not (is_full and entry.is_request)

    def join(self, entry: QueueEntry, charges: list[Charge], slowest: int) -> None:
        entry.costs = {(entry.line, each): charges[n].cost for n, each in entry.counters.items()}
        entry.costs[entry.counters[slowest]] = charges[slowest].cost
        with self._lock:
            self._insert(entry.line, entry)
            self._backlogs.update(entry.costs)
            self._waiters += 1
            self._requests += entry.is_request

    def is_next(self, entry: QueueEntry, now_us: int) -> bool:
        """Whether a waiter may ask. If not, it is woken when that may have changed."""
        with self._lock:
            if self._is_behind(entry, entry.line, now_us):
                self.move(entry, None)
                return False
            for counter in entry.line:
                if self._is_behind(entry, counter, now_us):
                    self.move(entry, counter)
                    return False
            return True

    def move(self, entry: QueueEntry, counter: CounterId | None) -> None:
        with self._lock:
            if counter != entry.counter:
                if counter is not None:
                    self._insert(counter, entry)
                if entry.counter is not None:
                    self._remove(entry.counter, entry)
                entry.counter = counter

    def leave(self, entry: QueueEntry, has_passed: bool) -> None:
        with self._lock:
            if self._remove(entry.line, entry) and entry.line in self.entries:
                # At once, or a younger waiter of another line could ask first.
                self.move(self.entries[entry.line][0], entry.counter)
            self.move(entry, None)
            for counter in (each for each in entry.line if each in self.entries):
                promises = self.entries[counter][0].promised_us
                if has_passed:  # This process has had its turn.
                    promises.pop(counter, None)
                elif counter in entry.promised_us:
                    promises.setdefault(counter, entry.promised_us[counter])
            self._waiters -= 1
            self._requests -= entry.is_request
            for key, cost in entry.costs.items():
                if (left := self._backlogs.pop(key, 0) - cost) > 0:
                    self._backlogs[key] = left

    def note_refunds(self, identity: object, corrections: list[Correction], *_: object) -> None:
        """Wake those who wait for what has been given back."""
        with self._lock:
            for each in corrections:
                queue = self.entries.get((identity, each.rule.label, each.key))
                if queue and each.cost < 0:
                    queue[0].sleeper.wake()

    def patrol_us(self) -> int:
        """How often a waiter looks whether those ahead have stalled. A crowd does so less often."""
        return _STALLED_US * (1 + self._waiters // 100)

    def _is_behind(self, entry: QueueEntry, key: Hashable, now_us: int) -> bool:
        head = self.entries[key][0] if key in self.entries else entry
        # Only one who has slept can tell: a newcomer may arrive in one slow turn of the same loop.
        has_stalled = 0 < head.wakes_us < min(now_us, entry.wakes_us) - _STALLED_US
        return head.number < entry.number and not has_stalled

    def _insert(self, key: Hashable, entry: QueueEntry) -> None:
        bisect.insort(self.entries.setdefault(key, []), entry, key=attrgetter("number"))

    def _remove(self, key: Hashable, entry: QueueEntry) -> bool:
        """Tells whether it was the head. If so, this wakes the next."""
        queue = self.entries[key]
        del queue[position := bisect.bisect_left(queue, entry.number, key=attrgetter("number"))]
        if not queue:
            del self.entries[key]
        elif position == 0:
            queue[0].sleeper.wake()
        return position == 0


queues: Final = Queues()
process.track(queues)
