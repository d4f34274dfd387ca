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

from limitgate._core.charges import Correction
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


class Ticket:
    """One waiter's place."""

    def __init__(self, number: int, line: Line, sleeper: Sleeper, is_request: bool) -> None:
        self.number = number
        self.line = line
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
        self.tickets: dict[Hashable, list[Ticket]] = {}
        #: The costs that wait: by the counter that delays them most, and by line and counter.
        self._backlogs: Counter[Hashable] = Counter()
        self._waiters = self._requests = 0

    def are_clear(self, line: Line) -> bool:
        """Whether nobody waits ahead of a newcomer."""
        return not self.tickets or self.tickets.keys().isdisjoint((line, *line))

    def backlog(self, line: Line, counter: CounterId) -> int:
        """The cost that a counter must serve before a newcomer, as far as that is certain."""
        return max(self._backlogs[counter], self._backlogs[line, counter])

    def has_room(self, line: Line) -> bool:
        """A line gets half of the room that the others leave, so one client cannot take it all."""
        if not (has_room := len(self.tickets.get(line, ())) < MAX_REQUESTS - self._requests):
            _log_full(self._requests)
        return has_room

    def join(self, ticket: Ticket, costs: dict[CounterId, int], slowest: CounterId) -> None:
        ticket.costs = {(ticket.line, counter): cost for counter, cost in costs.items()}
        ticket.costs[slowest] = costs[slowest]
        with self._lock:
            self._insert(ticket.line, ticket)
            self._backlogs.update(ticket.costs)
            self._waiters += 1
            self._requests += ticket.is_request

    def is_next(self, ticket: Ticket, now_us: int) -> bool:
        """Whether a waiter may ask. If not, it is woken when that may have changed."""
        with self._lock:
            if self._is_behind(ticket, ticket.line, now_us):
                self.move(ticket, None)
                return False
            for counter in ticket.line:
                if self._is_behind(ticket, counter, now_us):
                    self.move(ticket, counter)
                    return False
            return True

    def move(self, ticket: Ticket, counter: CounterId | None) -> None:
        with self._lock:
            if counter != ticket.counter:
                if counter is not None:
                    self._insert(counter, ticket)
                if ticket.counter is not None:
                    self._remove(ticket.counter, ticket)
                ticket.counter = counter

    def leave(self, ticket: Ticket, has_passed: bool) -> None:
        with self._lock:
            if self._remove(ticket.line, ticket) and ticket.line in self.tickets:
                # At once, or a younger waiter of another line could ask first.
                self.move(self.tickets[ticket.line][0], ticket.counter)
            self.move(ticket, None)
            for counter in (each for each in ticket.line if each in self.tickets):
                promises = self.tickets[counter][0].promised_us
                if has_passed:  # This process has had its turn.
                    promises.pop(counter, None)
                elif counter in ticket.promised_us:
                    promises.setdefault(counter, ticket.promised_us[counter])
            self._waiters -= 1
            self._requests -= ticket.is_request
            for key, cost in ticket.costs.items():
                if (left := self._backlogs.pop(key, 0) - cost) > 0:
                    self._backlogs[key] = left

    def note_refunds(self, identity: object, corrections: list[Correction], *_: object) -> None:
        """Wake those who wait for what has been given back."""
        with self._lock:
            for each in corrections:
                queue = self.tickets.get((identity, each.rule.label, each.key))
                if queue and each.cost < 0:
                    queue[0].sleeper.wake()

    def patrol_us(self) -> int:
        """How often a waiter looks whether those ahead have stalled. A crowd does so less often."""
        return _STALLED_US * (1 + self._waiters // 100)

    def _is_behind(self, ticket: Ticket, key: Hashable, now_us: int) -> bool:
        head = self.tickets[key][0] if key in self.tickets else ticket
        # Only one who has slept can tell: a newcomer may arrive in one slow turn of the same loop.
        has_stalled = 0 < head.wakes_us < min(now_us, ticket.wakes_us) - _STALLED_US
        return head.number < ticket.number and not has_stalled

    def _insert(self, key: Hashable, ticket: Ticket) -> None:
        bisect.insort(self.tickets.setdefault(key, []), ticket, key=attrgetter("number"))

    def _remove(self, key: Hashable, ticket: Ticket) -> bool:
        """Tells whether it was the head. If so, this wakes the next."""
        queue = self.tickets[key]
        del queue[position := bisect.bisect_left(queue, ticket.number, key=attrgetter("number"))]
        if not queue:
            del self.tickets[key]
        elif position == 0:
            queue[0].sleeper.wake()
        return position == 0


queues: Final = Queues()
process.track(queues)
