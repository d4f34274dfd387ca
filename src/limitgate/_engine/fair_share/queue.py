"""The requests of one process that wait for a slot, in the order in which they are to get one."""

import heapq
from collections import OrderedDict

from limitgate._engine.fair_share.ticket import Ticket

# A key whose oldest request has waited this share of `max_wait` is served newest first. Otherwise,
# under overload, each request would be served just as its caller gave up.
_BACKED_UP = 0.25


class FairQueue:
    """The key that has used least goes first, and of equal keys the one that came last."""

    def __init__(self, usage: "memoryview[float]") -> None:
        """`usage` is by a ticket's `bucket`. It may change at any time."""
        self._usage = usage
        #: In the order of arrival.
        self.tickets: OrderedDict[Ticket, None] = OrderedDict()
        self.by_bucket: dict[int, OrderedDict[Ticket, None]] = {}
        #: (usage, -arrival, bucket). An entry is brought up to date when it reaches the top.
        self._heap: list[tuple[float, float, int]] = []

    def add(self, ticket: Ticket) -> None:
        self.tickets[ticket] = None
        if (waiting := self.by_bucket.get(ticket.bucket)) is None:
            waiting = self.by_bucket[ticket.bucket] = OrderedDict()
            heapq.heappush(self._heap, self._entry(ticket))
        waiting[ticket] = None
        if len(self._heap) > 2 * len(self.by_bucket) + 16:
            self._heap = sorted(self._entry(next(reversed(e))) for e in self.by_bucket.values())

    def remove(self, ticket: Ticket) -> None:
        del self.tickets[ticket], self.by_bucket[ticket.bucket][ticket]
        if not self.by_bucket[ticket.bucket]:
            del self.by_bucket[ticket.bucket]

    def oldest(self) -> Ticket | None:
        return next(iter(self.tickets), None)

    def first(self, now: float) -> Ticket | None:
        """The one to serve next."""
        while self._heap:
            usage, _, bucket = self._heap[0]
            if (waiting := self.by_bucket.get(bucket)) is None:
                heapq.heappop(self._heap)
            elif usage != self._usage[bucket]:
                heapq.heapreplace(self._heap, self._entry(next(reversed(waiting))))
            else:
                oldest = next(iter(waiting))
                is_backed_up = now - oldest.arrived_at > _BACKED_UP * oldest.max_wait_s
                return next(reversed(waiting)) if is_backed_up else oldest
        return None

    def _entry(self, ticket: Ticket) -> tuple[float, float, int]:
        return self._usage[ticket.bucket], -ticket.arrived_at, ticket.bucket
