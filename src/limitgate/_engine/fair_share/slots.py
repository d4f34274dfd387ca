"""Who gets a backend's slots: the limit, the queue and the keys' usage, for a host's workers.

A key's usage is the time for which it has held slots, divided by its weight, and the key that has
used least goes first. This is start-time fair queueing: a key that was idle is brought up to a few
requests short of the virtual time, which is the usage of the key that was served last. Usage is
counted only while requests compete, and in a fixed number of buckets. Each key's first request goes
to a common bucket, so that a flood of invented keys does not push the others out.

Each process has its own queue, and a row in which it shows the others the bucket that it would
serve next. The caller holds a lock, and passes the time in.
"""

import hashlib
import math
from collections.abc import Callable
from typing import Final

from limitgate._engine.fair_share.queue import FairQueue
from limitgate._engine.fair_share.sampler import SAMPLER_CELLS, Sampler
from limitgate._engine.fair_share.ticket import ENDED, HOLDING, SHED, WAITING, Ticket

# Positions in the shared cells. Slots are counted by the generation that took them.
_YOUNG, _OLD, _GENERATION, _GENERATION_AT, _IN_FLIGHT, _WAITING, _ROWS_USED = range(7)
_VIRTUAL_TIME, _BACKLOGGED_UNTIL, _SHADOW_BUSY_UNTIL, _QUEUED_AT, _DELAY = range(7, 12)
_ALLOWED, _LIMITED, _SHADOW_LIMITED, _CELLS = range(12, 16)
# Positions in a process's row.
_PID, _ROW_IN_FLIGHT, _ROW_WAITING, _NEXT_BUCKET, _NEXT_UNTIL, _ROW_CELLS = range(6)
_ROWS, _BUCKETS = 2048, 32_768
SLOTS_BYTES: Final = 8 * (SAMPLER_CELLS + _CELLS + _ROWS * _ROW_CELLS + 2 * _BUCKETS)

_MAX_WAITING: Final = 10_000
# How many requests an idle key may make before it is behind the busy ones.
_CREDIT: Final = 8
_NEWCOMERS, _NEWCOMERS_WEIGHT = 0, 10
# For a request that has waited in the server, as shares of `max_wait`: the wait that shows a
# backlog, and then the longest for a key that has had its share, and for any key.
_BACKLOGGED, _LATE, _TOO_LATE = 0.7, 0.3, 0.8


class Slots:
    def __init__(self, memory: memoryview, secret: bytes) -> None:
        """`memory` is zero at first. `secret` keeps a client from aiming at another's bucket."""
        cells = memory.cast("d")
        self.sampler = Sampler(cells[:SAMPLER_CELLS])
        self._cells = cells[SAMPLER_CELLS : SAMPLER_CELLS + _CELLS]
        self._rows = cells[SAMPLER_CELLS + _CELLS : -2 * _BUCKETS]
        #: A hash of the last key that came to each bucket.
        self._last_keys = cells[-2 * _BUCKETS : -_BUCKETS]
        self._usage = cells[-_BUCKETS:]
        self._secret = secret
        self.queue = FairQueue(cells[-_BUCKETS:])
        #: Where this process's row begins.
        self._row = 0
        #: Tickets that have left the queue, or must now call `dispatch`. The caller wakes them.
        self.woken: list[Ticket] = []

    def join(self, pid: int, is_running: Callable[[int], bool], now: float) -> None:
        """Take a row, unless this process has one, and free the slots of those that have died."""
        cells, rows = self._cells, self._rows
        used = range(0, int(cells[_ROWS_USED]) * _ROW_CELLS, _ROW_CELLS)
        for row in used:
            if rows[row] and rows[row] != pid and not is_running(int(rows[row])):
                rows[row] = rows[row + _ROW_IN_FLIGHT] = rows[row + _ROW_WAITING] = 0
        self._row = max(used, key=lambda row: (rows[row] == pid, not rows[row]), default=0)
        if not used or rows[self._row] not in (pid, 0):
            self._row = len(used) * _ROW_CELLS
            cells[_ROWS_USED] += 1
        rows[self._row] = pid
        cells[_IN_FLIGHT] = sum(rows[row + _ROW_IN_FLIGHT] for row in used)
        cells[_WAITING] = sum(rows[row + _ROW_WAITING] for row in used)
        if not cells[_WAITING]:
            self.sampler.relax_if_quiet(cells[_QUEUED_AT], now)

    def arrive(self, ticket: Ticket, waited_s: float, now: float) -> None:
        """Admit or shed a request that has waited this long in the server, or leave it `NEW`."""
        ticket.arrived_at = now - waited_s
        if ticket.is_shadow:
            self._arrive_in_shadow(ticket, waited_s, now)
        elif self._is_late(ticket, waited_s, now):
            self._shed(ticket)
        elif self._has_room(ticket, now) and not self._cells[_WAITING]:
            self._admit(ticket, now)

    def enqueue(self, ticket: Ticket, now: float) -> None:
        ticket.state, ticket.has_queued, self._cells[_QUEUED_AT] = WAITING, True, now
        self._find_bucket(ticket)
        self.queue.add(ticket)
        self._count(_WAITING, _ROW_WAITING, 1)
        if len(self.queue.tickets) > _MAX_WAITING:
            self.expire(next(iter(self.queue.tickets)), now)
        self.dispatch(now)

    def dispatch(self, now: float) -> None:
        """Give out free slots. Another process may free one, so call this every `poll_s`."""
        while (ticket := self.queue.first(now)) is not None:
            self._rows[self._row + _NEXT_BUCKET] = ticket.bucket
            self._rows[self._row + _NEXT_UNTIL] = now + 4 * self.poll_s() + 0.005
            if not self._has_room(ticket, now) or self._is_outranked(ticket, now):
                return
            self._dequeue(ticket)
            self._admit(ticket, now)

    def poll_s(self) -> float:
        if self._cells[_ROWS_USED] == 1:
            return 0.05
        return min(max(self.sampler.latency_s() / 20, 0.001), 0.05)

    def expire(self, ticket: Ticket, now: float) -> None:
        """A request has waited for as long as it may. It is refused only for a known reason."""
        self._dequeue(ticket)
        if ticket.limit or self.sampler.controller().is_overloaded:
            self._shed(ticket)
        else:
            self._admit(ticket, now)

    def answer(self, ticket: Ticket, has_failed: bool, now: float) -> None:
        """The head of the response has come. To fail quickly is no sign of health."""
        if ticket.state == HOLDING and not ticket.is_answered:
            ticket.is_answered = True
            latency_s = max(now - ticket.sent_at, has_failed * self.sampler.latency_s())
            in_flight = self._cells[_YOUNG] + self._cells[_OLD]
            self.sampler.add(ticket.round, latency_s, in_flight, ticket.has_queued)

    def end(self, ticket: Ticket, now: float) -> None:
        if ticket.state == WAITING:  # Its client has given up.
            self._dequeue(ticket)
            self._shed(ticket)
        elif ticket.state == HOLDING:
            if ticket.round:  # That round waits for it.
                self.answer(ticket, True, now)
            self._release(ticket, now)
        ticket.state = ENDED
        if self._rows[self._row + _ROW_WAITING]:
            self.dispatch(now)

    def counts(self) -> tuple[float, ...]:
        """In flight, waiting, the recent delay, and then allowed, limited and shadow_limited."""
        cells = self._cells
        return cells[_IN_FLIGHT], cells[_WAITING], *[cells[n] for n in range(_DELAY, _CELLS)]

    def is_backlogged(self, now: float) -> bool:
        return now < self._cells[_BACKLOGGED_UNTIL]

    def _has_room(self, ticket: Ticket, now: float) -> bool:
        """Under a limit that is found, a slot lapses, so that long polls cannot hold them all."""
        cells = self._cells
        self.sampler.advance(now, not (ticket.limit or ticket.is_shadow))
        if now > cells[_GENERATION_AT] + self.sampler.patience_s():
            cells[_OLD], cells[_YOUNG], cells[_GENERATION_AT] = cells[_YOUNG], 0, now
            cells[_GENERATION] += 1
        if ticket.limit:
            return cells[_IN_FLIGHT] < ticket.limit
        return cells[_YOUNG] + cells[_OLD] < self.sampler.limit()

    def _is_outranked(self, ticket: Ticket, now: float) -> bool:
        """Whether another process has a key that is behind this one by more than a request."""
        rows, usage = self._rows, self._usage[ticket.bucket] - self.sampler.latency_s()
        for row in range(0, int(self._cells[_ROWS_USED]) * _ROW_CELLS, _ROW_CELLS):
            is_waiting = rows[row + _ROW_WAITING] and now < rows[row + _NEXT_UNTIL]
            if is_waiting and self._usage[int(rows[row + _NEXT_BUCKET])] < usage:
                return True
        return False

    def _is_late(self, ticket: Ticket, waited_s: float, now: float) -> bool:
        """A server's own queue cannot be reordered, but quick refusals keep it short."""
        waited = waited_s / ticket.max_wait_s
        if waited <= _LATE and not self.is_backlogged(now):
            return False
        self._find_bucket(ticket)
        usage = self._usage[ticket.bucket] + self._lead_s(ticket)
        has_had_share = usage > self._cells[_VIRTUAL_TIME]
        is_late = waited > (_LATE if has_had_share else _TOO_LATE)
        if waited > _BACKLOGGED or (is_late and self.is_backlogged(now)):
            self._cells[_BACKLOGGED_UNTIL] = now + ticket.max_wait_s
        return is_late and self.is_backlogged(now)

    def _arrive_in_shadow(self, ticket: Ticket, waited_s: float, now: float) -> None:
        """Judge it by its wait in a model of the queue, which drains as fast as the backend can."""
        self._has_room(ticket, now)
        cells, found = self._cells, self.sampler.controller()
        rate = ticket.limit / found.idle_s or math.inf
        if found.throughput and found.is_overloaded:
            rate = min(rate, found.throughput)
        busy_until = max(cells[_SHADOW_BUSY_UNTIL], now)
        would_shed = self._is_late(ticket, max(waited_s, busy_until - now - found.idle_s), now)
        if would_shed:
            ticket.bucket = -1
        else:
            cells[_SHADOW_BUSY_UNTIL] = busy_until + 1 / rate
        self._admit(ticket, now)
        cells[_ALLOWED] -= would_shed
        cells[_SHADOW_LIMITED] += would_shed

    def _admit(self, ticket: Ticket, now: float) -> None:
        cells = self._cells
        ticket.state, ticket.generation = HOLDING, cells[_GENERATION]
        ticket.admitted_at = ticket.sent_at = now
        ticket.round = self.sampler.choose(now)
        cells[_YOUNG] += 1
        cells[_ALLOWED] += 1
        cells[_DELAY] += (now - ticket.arrived_at - cells[_DELAY]) / 32
        self._count(_IN_FLIGHT, _ROW_IN_FLIGHT, 1)
        if ticket.bucket >= 0:
            self._charge(ticket)

    def _charge(self, ticket: Ticket) -> None:
        """An estimate, which is corrected when the slot is released."""
        cells = self._cells
        ticket.charged_s = self.sampler.latency_s() or 0.01
        start = max(self._usage[ticket.bucket], cells[_VIRTUAL_TIME] - self._credit_s())
        cells[_VIRTUAL_TIME] = max(cells[_VIRTUAL_TIME], start + self._lead_s(ticket))
        self._usage[ticket.bucket] = start + ticket.charged_s / ticket.weight

    def _credit_s(self) -> float:
        return _CREDIT * self.sampler.latency_s()

    def _lead_s(self, ticket: Ticket) -> float:
        """Newcomers stay level with idle keys, or they would wait while those spent credit."""
        return self._credit_s() if ticket.bucket == _NEWCOMERS else 0

    def _release(self, ticket: Ticket, now: float) -> None:
        cells = self._cells
        self._count(_IN_FLIGHT, _ROW_IN_FLIGHT, -1)
        if ticket.generation == cells[_GENERATION]:
            cells[_YOUNG] -= 1
        elif ticket.generation == cells[_GENERATION] - 1:
            cells[_OLD] -= 1
        if ticket.bucket >= 0:
            # Debt is capped, as a backlog in the backend makes every request look costly.
            held_s = now - ticket.admitted_at
            usage = self._usage[ticket.bucket] + (held_s - ticket.charged_s) / ticket.weight
            most = cells[_VIRTUAL_TIME] + max(self._credit_s(), held_s)
            self._usage[ticket.bucket] = min(usage, most)

    def _shed(self, ticket: Ticket) -> None:
        ticket.state = SHED
        self._cells[_LIMITED] += 1

    def _dequeue(self, ticket: Ticket) -> None:
        was_oldest = ticket is self.queue.oldest()
        self.queue.remove(ticket)
        self._count(_WAITING, _ROW_WAITING, -1)
        self.woken.append(ticket)
        if was_oldest and (oldest := self.queue.oldest()) is not None:
            self.woken.append(oldest)

    def _count(self, total: int, own: int, change: int) -> None:
        self._cells[total] += change
        self._rows[self._row + own] += change

    def _find_bucket(self, ticket: Ticket) -> None:
        if ticket.bucket >= 0:
            return
        digest = int.from_bytes(hashlib.blake2b(ticket.key, key=self._secret).digest()[:6])
        ticket.bucket = bucket = 1 + digest % (_BUCKETS - 1)
        if self._last_keys[bucket] != digest:
            self._last_keys[bucket] = digest
            ticket.bucket = _NEWCOMERS
            ticket.weight = max(_NEWCOMERS_WEIGHT, len(self.queue.by_bucket))
