"""Fairness among processes, which share no queue.

Their waiters race for a counter, and a slow process or a costly call could lose every race. So a
waiter that has been passed over takes a lease on the counter, and all other waiters stand back
until it has passed. A lease only ever makes others wait: it admits nothing.

A lease is a leaky bucket beside the counter, filled for as long as the wait will take, so that of a
killed process runs out by itself. A cost of 0 on that bucket probes for it.
"""

import functools
import random
from typing import Final, NamedTuple

from limitgate._core.algorithms import ALGORITHMS
from limitgate._core.charges import Charge, Rule, Verdict
from limitgate._engine.reservation import Reservation
from limitgate._engine.steps import Steps

#: A lease outlasts the wait by this much, in case its waiter wakes late.
_MARGIN_US: Final = 50_000
#: Nobody knows when a slot will come free, so its lease is renewed this often.
_SLOT_LEASE_US: Final = 1_000_000
_PASSED_OVER_US: Final = 100_000
_MOVES_BEFORE_KEEPING: Final = 5
_LONGEST_MS: Final = 10**7


@functools.lru_cache(1024)
def lease_rule(label: str) -> Rule:
    """A token is a millisecond. Any number of them passes if the bucket is empty."""
    leaky = ALGORITHMS["leaky-bucket"]
    rule = Rule("", f"{label}\nlease", leaky, _LONGEST_MS, 1, _LONGEST_MS * 1000)
    rule.is_provisional = True
    return rule


def stand_back(probe: Verdict, verdict: Verdict) -> None:
    """Have a counter's verdict refuse until the holder of its lease is due to have passed."""
    wait_us = max(1, verdict.wait_us)
    if not verdict.rule.algorithm.holds_slot:
        # Chance decides who looks first, so that no process always gets the next lease.
        wait_us = max(wait_us, probe.wait_us - _MARGIN_US) + random.randrange(1_000, 5_000)
    verdict.refuse(wait_us, 0, verdict.reset_us)


class _Lease(NamedTuple):
    reservation: Reservation
    since_us: int
    until_us: int


class Leases:
    """Those of one waiter, by the index of its charge."""

    def __init__(self, waiting: Reservation) -> None:
        self._waiting = waiting
        self.held: dict[int, _Lease] = {}
        #: The counter that it waits for, since when, and how often that has changed.
        self._index, self._moved_us, self._moves = -1, 0, 0

    def cover(self, index: int, due_us: int, promised_us: int, now_us: int) -> Steps:
        """Before a wait for this counter: lease it, if the waiter has been passed over there.

        One who needs two busy counters could go on losing each while it waits for the other. So
        after a few moves its other leases stay, for at most as long again as they have lasted.
        """
        if index != self._index:
            self._index, self._moved_us, self._moves = index, now_us, self._moves + 1
        for other, lease in list(self.held.items()):
            is_brief = due_us - self._moved_us <= self._moved_us - lease.since_us
            if other != index and not (is_brief and self._moves > _MOVES_BEFORE_KEEPING):
                self._drop(other)
        is_passed_over = due_us - promised_us >= _PASSED_OVER_US
        for each in {*self.held, index} if is_passed_over else list(self.held):
            if each not in self.held or self.held[each].until_us < due_us + _MARGIN_US // 2:
                yield from self._take(each, due_us - now_us, now_us)

    def drop(self) -> None:
        for index in list(self.held):
            self._drop(index)

    def _take(self, index: int, wait_us: int, now_us: int) -> Steps:
        since_us = self._drop(index).since_us if index in self.held else now_us
        charge = self._waiting.charges[index]
        wait_us = max(wait_us, _SLOT_LEASE_US) if charge.rule.algorithm.holds_slot else wait_us
        length_ms = min((wait_us + _MARGIN_US) // 1000, _LONGEST_MS)
        asked = Charge(lease_rule(charge.rule.label), charge.key, length_ms)
        reservation = Reservation(self._waiting.store, self._waiting.match, [asked], None)
        reservation.is_shielded = True
        yield from reservation.decide() or ()
        if reservation.verdict.allowed:
            self.held[index] = _Lease(reservation, since_us, now_us + length_ms * 1000)

    def _drop(self, index: int) -> _Lease:
        lease = self.held.pop(index)
        lease.reservation.refund()
        lease.reservation.send()
        return lease
