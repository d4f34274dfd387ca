"""Waiting until every policy has room.

A waiter is charged only at the moment that it passes, by one decision for all its policies. So
what passes obeys them all, and a waiter that leaves has cost nothing. `queues.py` says whose turn
it is to ask within a process, and `leases.py` keeps processes from starving each other.

Times are microseconds on the limiter's clock.
"""

import itertools
from typing import Any, Final

from limitgate._config.durations import LONGEST_S
from limitgate._core.algorithms import CONCURRENCY_RETRY_US, TokenBucket
from limitgate._core.charges import MAX_COUNT, NEVER, Charge, Rule, Verdict, strictest
from limitgate._core.native import monotonic
from limitgate._engine.leases import Leases, lease_rule, stand_back
from limitgate._engine.queues import QueueEntry, queues
from limitgate._engine.reservation import Reservation
from limitgate._engine.sleeper import DisconnectHook, Sleeper
from limitgate._engine.steps import Steps, call
from limitgate._stores.remote import DECIDE, PEEK

# Timers wake a millisecond or two late, and a bucket that refills within `_FAST_BUCKET_US` would
# lose that share of its rate. So there a waiter books its turn a little ahead, and sleeps up to it.
_BOOKING_US: Final = 3_000
_FAST_BUCKET_US: Final = 100_000
# Nothing tells a process that another has released a slot or made a refund, so it looks again.
_FIRST_POLL_US: Final = 2_000
_SLOWEST_POLL_US: Final = 50_000
_RECHECK_US: Final = 1_000_000
_LONGEST_US: Final = LONGEST_S * 1_000_000

_arrivals = itertools.count()


class Waiter:
    #: The latest answer for each charge.
    _verdicts: list[Verdict]

    def __init__(
        self,
        reservation: Reservation,
        clock: Any,
        timeout_s: float | None,
        hook: DisconnectHook | None,
    ) -> None:
        """Without a timeout, each policy's `max_wait` holds. Only a request has a `hook`."""
        self._reservation = reservation
        self._clock = clock
        self._timeout_s = timeout_s
        self._hook = hook
        self._number = next(_arrivals)
        self._leases: Leases | None = None
        #: How far ahead a bucket has booked it.
        self._booked_us = 0

    def decide(self) -> Steps | None:
        """As `Reservation.decide`, once it can pass or cannot wait any longer."""
        if queues.entries and not queues.are_clear(tuple(self._counters().values())):
            self._verdicts = []
            return self._wait(None)
        attempting = self._attempt()
        if self._reservation.is_decided and not self._booked_us:
            return None
        return self._wait(attempting)

    def _wait(self, attempting: Steps | None) -> Steps:
        yield from attempting or ()
        if not self._reservation.is_decided and self._can_wait(NEVER):
            counters = self._counters()
            entry = QueueEntry(self._number, counters, Sleeper(self._hook), self._hook is not None)
            yield from self._forecast(entry)
            if self._can_wait(NEVER) and queues.has_room(entry):
                yield from self._stand_in_line(entry)
        if not self._reservation.is_decided:
            yield from self._refuse()
        elif self._booked_us:
            yield from self._sleep_up_to_booking()

    def _stand_in_line(self, entry: QueueEntry) -> Steps:
        charges, slowest = self._reservation.charges, self._slowest()
        patience_us = max(map(self._patience_us, entry.counters))
        if not charges[slowest].rule.algorithm.holds_slot:
            patience_us += patience_us // 20  # Those ahead wake late, which no forecast can know.
        arrived_us = self._now_us()
        deadline_us, leases = arrived_us + patience_us, Leases(self._reservation)
        self._leases = leases
        queues.join(entry, charges, slowest)
        try:
            while True:
                if queues.is_next(entry, now_us := self._now_us()):
                    yield from self._attempt() or ()
                    left_us = deadline_us - self._now_us()
                    if self._reservation.is_decided or not self._can_wait(left_us):
                        return
                    yield from self._wait_for_room(entry, leases, arrived_us, left_us)
                elif now_us < deadline_us:
                    leases.drop()
                    entry.wakes_us = min(deadline_us, now_us + queues.patrol_us())
                    yield from entry.sleeper.sleep((entry.wakes_us - now_us) / 1e6)
                else:
                    break
        finally:
            queues.leave(entry, self._reservation.is_decided)
            leases.drop()
        yield from self._forecast(entry)

    def _wait_for_room(
        self, entry: QueueEntry, leases: Leases, arrived_us: int, left_us: int
    ) -> Steps:
        """As a head that the store has refused."""
        now_us, index = self._now_us(), self._slowest()
        wait_us = self._verdicts[index].wait_us - self._verdicts[index].rule.max_wait_us
        if _is_for_slot(self._verdicts[index]):
            since_us = leases.held[index].since_us if index in leases.held else arrived_us
            wait_us = min(_FIRST_POLL_US + (now_us - since_us) // 20, _SLOWEST_POLL_US)
        queues.move(entry, counter := entry.counters[index])
        promised_us = entry.promised_us.setdefault(counter, now_us + wait_us)
        yield from leases.cover(index, now_us + wait_us, promised_us, now_us)
        entry.wakes_us = now_us + min(wait_us, max(_RECHECK_US, wait_us // 10), left_us)
        if hasattr(self._clock, "reach"):  # A test's clock is moved on, in place of a sleep.
            yield from entry.sleeper.sleep(0)
            self._clock.reach(entry.wakes_us / 1e6)
        else:
            yield from entry.sleeper.sleep(max(0, entry.wakes_us - self._now_us()) / 1e6)

    def _sleep_up_to_booking(self) -> Steps:
        try:
            yield from Sleeper().sleep(self._booked_us / 1e6)
        except GeneratorExit:
            self._reservation.refund()
            self._reservation.send()
            raise

    def _attempt(self) -> Steps | None:
        """Pass if there is room, and no other waiter has a lease. A refusal leaves no trace."""
        reservation, asked, probes = self._reservation, [], []
        self._probed, banning = [], []
        for index, charge in enumerate(reservation.charges):
            rule = charge.rule.resized(charge.rule.limit, charge.rule.size)
            rule.is_provisional, patience_us = True, self._patience_us(index)
            asked.append(Charge(rule, charge.key, charge.cost))
            if rule.shadow:  # It holds nobody, so its bucket counts those who would have waited.
                rule.max_wait_us = patience_us
                continue
            if rule.ban_us:
                banning.append(rule)
            if self._clock is None and _is_fast_bucket(rule):
                rule.max_wait_us = min(patience_us, _BOOKING_US)
            if patience_us and (self._leases is None or index not in self._leases.held):
                self._probed.append(index)
                probes.append(Charge(lease_rule(rule.label), charge.key, 0))
        attempt = Reservation(reservation.store, reservation.match, asked + probes, None)
        attempt.is_shielded = attempt.is_shielded or self._leases is not None
        if banning or reservation.store.batcher is not None:
            return self._attempt_in_steps(attempt, banning)
        attempt.decide()
        self._take(attempt.verdicts)
        return None

    def _attempt_in_steps(self, attempt: Reservation, banning: list[Rule]) -> Steps:
        if banning:  # A ban holds for a waiter, but to wait earns none.
            answers = yield from call(attempt.store, PEEK, attempt.charges)
            if strictest(answers).refuses():
                return self._take(answers)
            for rule in banning:
                rule.ban_us = 0
        yield from attempt.decide() or ()
        self._take(attempt.verdicts)

    def _take(self, answers: list[Verdict]) -> None:
        """An attempt's verdicts, which those of its probes follow."""
        self._verdicts = answers[: len(self._reservation.charges)]
        if not strictest(answers).refuses():
            return self._conclude()
        for index, probe in zip(self._probed, answers[len(self._verdicts) :], strict=True):
            if not probe.allowed:
                stand_back(probe, self._verdicts[index])
                if self._leases is not None:
                    self._leases.drop()  # Or two waiters could each hold what the other needs.

    def _forecast(self, entry: QueueEntry) -> Steps:
        """What each counter will say once it has served those who already wait for it."""
        charges = self._reservation.charges
        self._verdicts = yield from call(self._reservation.store, PEEK, charges)
        for index, counter in entry.counters.items():
            behind = self._verdicts[index].counter()
            behind.count = min(behind.count + queues.backlog(entry.line, counter), MAX_COUNT)
            behind.rule.algorithm.step(behind, charges[index].cost)
            if behind.wait_us > self._verdicts[index].wait_us:
                self._verdicts[index] = behind

    def _refuse(self) -> Steps:
        """A size of 0 has the store count the refusal and start any ban, and charge nothing."""
        if not strictest(self._verdicts).refuses():  # Only other waiters are in its way.
            verdict = self._verdicts[self._slowest()]
            verdict.refuse(CONCURRENCY_RETRY_US, 0, verdict.reset_us)
        refusals, asked = [], []
        for charge, verdict in zip(self._reservation.charges, self._verdicts, strict=True):
            if not verdict.allowed:
                rule = charge.rule.resized(charge.rule.limit, 0)
                if rule.ban_us and verdict.wait_us < NEVER:
                    rule.ban_us = max(rule.ban_us, verdict.wait_us)
                refusals.append(verdict)
                asked.append(Charge(rule, charge.key, 1))
        answers = yield from call(self._reservation.store, DECIDE, asked)
        for verdict, counted in zip(refusals, answers, strict=True):
            if (banned_us := counted.ban.end_us - counted.now_us) > verdict.wait_us:
                verdict.refuse(banned_us, 0, max(verdict.reset_us, counted.ban.end_us))
                verdict.ban = counted.ban
        self._conclude()

    def _conclude(self) -> None:
        for index, charge in enumerate(self._reservation.charges):
            verdict = self._verdicts[index]
            verdict.rule = charge.rule
            if verdict.allowed and verdict.wait_us:
                if not charge.rule.shadow:
                    self._booked_us = max(self._booked_us, verdict.wait_us)
                verdict.wait_us = 0
        self._reservation.take(self._verdicts)

    def _can_wait(self, left_us: int) -> bool:
        for index, verdict in enumerate(self._verdicts):
            least_us = 1 if _is_for_slot(verdict) else verdict.wait_us
            if verdict.refuses() and least_us > min(self._patience_us(index), left_us):
                return False
        return True

    def _slowest(self) -> int:
        """The index of the counter to wait for. A slot comes first, as it may take any time."""
        waits = [(v.refuses(), _is_for_slot(v), v.wait_us) for v in self._verdicts]
        return max(self._counters(), key=waits.__getitem__)

    def _counters(self) -> dict[int, Any]:
        """Those that it may wait for, by the index of their charges."""
        return {
            index: (self._reservation.store.identity, charge.rule.label, charge.key)
            for index, charge in enumerate(self._reservation.charges)
            if self._patience_us(index) and not charge.rule.shadow
        }

    def _patience_us(self, index: int) -> int:
        limit = self._reservation.match.limits[index]
        wait_s = (limit.policy.max_wait or 0) if self._timeout_s is None else self._timeout_s
        return int(min(wait_s * 1e6 + 0.5, _LONGEST_US))

    def _now_us(self) -> int:
        return round((monotonic() if self._clock is None else self._clock()) * 1_000_000)


def _is_for_slot(verdict: Verdict) -> bool:
    """Whether the wait is unknown, as a slot may come free at any moment. A ban's is known."""
    return verdict.rule.algorithm.holds_slot and 0 < verdict.wait_us <= CONCURRENCY_RETRY_US


def _is_fast_bucket(rule: Rule) -> bool:
    is_fast = rule.window_us / rule.limit * rule.size < _FAST_BUCKET_US
    return is_fast and isinstance(rule.algorithm, TokenBucket)
