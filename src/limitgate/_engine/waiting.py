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
from limitgate._core.logs import Notice
from limitgate._engine.reservation import Reservation

Sleep = Callable[[float], Awaitable[object]]

#: In one process. Any more pass at once, or are refused.
MOST_WAITERS: Final = 10_000
_SLOT_RETRY_S: Final = 0.05

_waiters: set["Turn"] = set()
_log_full = Notice("%d callers are waiting in this process, so others are refused.", every_s=60)


class Turn:
    """The wait of one reservation. Without a timeout, each policy's `max_wait` holds."""

    def __init__(
        self, reservation: Reservation, clock: Any = None, timeout_s: float | None = None
    ) -> None:
        self._reservation = reservation
        self._now_s: Callable[[], float] = clock or time.monotonic
        #: A test's clock is moved on, in place of a sleep.
        self._reach: Callable[[float], None] | None = getattr(clock, "reach", None)
        self._deadline = None if timeout_s is None else self._now_s() + min(timeout_s, LONGEST_S)

    def take(self, has_left: Callable[[], bool] = bool) -> bool:
        """Decide, and sleep until the turn has come. Tells whether the caller is still there."""
        is_there = False
        try:
            while True:
                self.line_up()
                self._reservation.decide()
                if pause_s := self.pause_s():
                    self._reach(self._now_s() + pause_s) if self._reach else time.sleep(pause_s)
                if not (pause_s and self._reservation.verdict.refuses()):
                    if pause_s and not self._keeps_turn():
                        continue
                    is_there = not (pause_s and has_left())
                    return is_there
        finally:
            self.end(is_there)

    async def atake(self, sleep: Sleep = loops.sleep) -> list[Verdict]:
        """`take` on an event loop. A `sleep` that sees the caller leave raises."""
        is_there = False
        try:
            while not is_there:
                self.line_up()
                if (later := self._reservation.start()) is not None:
                    await self._reservation.finish(later)
                if pause_s := self.pause_s():
                    until = self._now_s() + pause_s
                    await sleep(0 if self._reach else pause_s)
                    if self._reach:
                        self._reach(until)
                is_there = not pause_s or (
                    not self._reservation.verdict.refuses() and await self._akeeps_turn()
                )
        finally:
            self.end(is_there)
        return self._reservation.verdicts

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

    def _keeps_turn(self) -> bool:
        """After a sleep that ended at the caller's turn."""
        return True

    async def _akeeps_turn(self) -> bool:
        return True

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


class PausableTurn(Turn):
    """The wait of a call from code, which a ban that is imposed meanwhile holds up."""

    def _keeps_turn(self) -> bool:
        return self._outlasts(self._reservation.store.peek(self._probes()))

    async def _akeeps_turn(self) -> bool:
        if (batcher := self._reservation.store.batcher) is None:
            return self._keeps_turn()
        return self._outlasts(await batcher.peek(self._probes()))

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
