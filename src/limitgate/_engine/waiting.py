"""Waiting for a turn.

A bucket admits a caller at once, and says when its turn comes. So callers in any process pass in
the order in which the store saw them, each for one call. Other algorithms and bans have no line:
there a caller with a timeout sleeps, and asks again. A caller from code that wakes to a ban has
lost its turn, and does the same.
"""

import time
from collections.abc import Awaitable, Callable
from typing import Any, Final

from limitgate._config.durations import LONGEST_S, microseconds
from limitgate._core import loops
from limitgate._core.charges import NEVER, Charge, Verdict, strictest
from limitgate._core.errors import ClientLeft
from limitgate._core.logs import Notice
from limitgate._engine.reservation import Reservation
from limitgate._engine.steps import Steps, StoreCall
from limitgate._stores.remote import PEEK

Sleep = Callable[[float], Awaitable[object]]

#: In one process. Any more pass at once, or are refused.
MOST_WAITERS: Final = 10_000
_SLOT_RETRY_S: Final = 0.05

_waiters: set["Waiter"] = set()
_log_full = Notice("%d callers are waiting in this process, so others are refused.", every_s=60)


class Waiter:
    """The wait of one reservation. Without a timeout, each policy's `max_wait` holds."""

    def __init__(
        self, reservation: Reservation, clock: Any = None, timeout_s: float | None = None
    ) -> None:
        self._reservation = reservation
        self._now_s: Callable[[], float] = clock or time.monotonic
        #: A test's clock is moved on, in place of a sleep.
        self._reach: Callable[[float], None] | None = getattr(clock, "reach", None)
        self._deadline = None if timeout_s is None else self._now_s() + min(timeout_s, LONGEST_S)
        #: For a request: a sleep that raises `ClientLeft`, and a check for after a thread's sleep.
        self.sleep: Sleep = loops.sleep
        self.has_left: Callable[[], bool] = bool

    def steps(self, heeds_bans: bool) -> Steps:
        """Decide, and sleep until the turn has come. `heeds_bans` is for a caller from code."""
        reservation, is_there = self._reservation, False
        try:
            while not is_there:
                self.line_up()
                yield from reservation.decide() or ()
                if not (pause_s := self.pause_s()):
                    break
                self._pause_s = pause_s
                yield self
                is_there = not reservation.verdict.refuses()
                if is_there and heeds_bans:
                    yield (probe := StoreCall(reservation.store, PEEK, self._probes(), False))
                    is_there = self._outlasts(probe.verdicts())
            is_there = True
        finally:
            self.end(is_there)

    def block(self) -> None:
        self._reach(self._now_s() + self._pause_s) if self._reach else time.sleep(self._pause_s)
        if self.has_left():
            raise ClientLeft

    async def start(self) -> None:
        until = self._now_s() + self._pause_s
        await self.sleep(0 if self._reach else self._pause_s)
        if self._reach:
            self._reach(until)

    def line_up(self) -> None:
        """Before a decision: tell each rule how long this caller would wait."""
        if self not in _waiters and len(_waiters) >= MOST_WAITERS:
            _log_full(MOST_WAITERS)
            return
        _waiters.add(self)
        reservation = self._reservation
        for index, charge in enumerate(reservation.charges):
            limit = reservation.match.limits[index]
            wait_s = limit.policy.max_wait if self._deadline is None else self._left_s()
            charge.rule = rule = charge.rule.resized(charge.rule.limit, charge.rule.size)
            rule.max_wait_us = microseconds(wait_s or 0)

    def pause_s(self) -> float:
        """After a decision: how long to sleep before passing, or before asking again."""
        verdict = self._reservation.verdict
        wait_s = verdict.wait_us / 1e6
        if verdict.rule.shadow or verdict.wait_us >= NEVER or self not in _waiters:
            return 0
        if verdict.allowed:
            return wait_s
        if verdict.rule.algorithm.holds_slot:
            return min(_SLOT_RETRY_S, self._left_s())
        return wait_s if wait_s <= self._left_s() else 0

    def end(self, is_there: bool) -> None:
        """One who has left gets all back but its turn, as the turns behind it are given out."""
        _waiters.discard(self)
        self._close(is_there)

    def _close(self, is_there: bool) -> None:
        reservation = self._reservation
        if not reservation.is_decided or reservation.verdict.refuses():
            return
        for index, verdict in enumerate(reservation.verdicts):
            if verdict.allowed and verdict.wait_us:
                verdict.wait_us = 0
            elif not is_there:
                reservation.correct(index, 0)
        reservation.verdict = strictest(reservation.verdicts)
        reservation.send()

    def _left_s(self) -> float:
        return 0 if self._deadline is None else max(0, self._deadline - self._now_s())

    def _probes(self) -> list[Charge]:
        """For each bucket that gave a turn, a charge that only an imposed ban refuses."""
        probes = []
        reservation = self._reservation
        for charge, verdict in zip(reservation.charges, reservation.verdicts, strict=True):
            if verdict.allowed and verdict.wait_us:
                rule = charge.rule.resized(charge.rule.limit, charge.rule.size)
                rule.ban_us, rule.max_wait_us = 0, microseconds(LONGEST_S)
                probes.append(Charge(rule, charge.key, 0))
        return probes

    def _outlasts(self, probed: list[Verdict]) -> bool:
        if not strictest(probed).refuses():
            return True
        self._close(is_there=False)
        self._reservation.reopen()
        return False
