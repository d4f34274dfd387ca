"""Waiting until every policy has room.

A waiter is charged only at the moment that it passes, by one decision for all its policies. So
what passes obeys them all, and a waiter that leaves has cost nothing. `queues.py` says whose turn
it is to ask within a process, and `claims.py` keeps processes from starving each other.

Times are microseconds on the limiter's clock.
"""

import itertools
from typing import Any, Final

from limitgate._config.durations import LONGEST_S
from limitgate._core.algorithms import CONCURRENCY_RETRY_US, TokenBucket
from limitgate._core.charges import MAX_COUNT, NEVER, Charge, Rule, Verdict, strictest
from limitgate._core.native import monotonic
from limitgate._engine.claims import Claims, heed, probe_for
from limitgate._engine.queues import CounterId, Ticket, queues
from limitgate._engine.reservation import Reservation
from limitgate._engine.sleeper import Sleeper, Watch
from limitgate._engine.steps import Asking, Steps, call
from limitgate._stores.remote import DECIDE, PEEK

# Timers wake a millisecond or two late, and a bucket that refills within `_FAST_BUCKET_US` would
# lose that share of its rate. So it passes a waiter this much early, and the next one no earlier.
_EARLY_US: Final = 2_000
_FAST_BUCKET_US: Final = 50_000
# Nothing tells a process that another has released a slot or made a refund, so it looks again.
_FIRST_POLL_US: Final = 2_000
_SLOWEST_POLL_US: Final = 50_000
_RECHECK_US: Final = 1_000_000

_arrivals = itertools.count()


class Waiter:
    def __init__(
        self, reservation: Reservation, clock: Any, timeout_s: float | None, watch: Watch | None
    ) -> None:
        """Without a timeout, each policy's `max_wait` holds. Only a request has a `watch`."""
        self._reservation = reservation
        self._clock = clock
        self._watch = watch
        self._number = next(_arrivals)
        self._claims: Claims | None = None
        #: How long it may wait for each charge's counter.
        self._patience_us: list[int] = []
        #: The counters that it may wait for, by the index of their charges.
        self._counters: dict[int, CounterId] = {}
        self._find_counters(timeout_s)
        self._line = tuple(self._counters.values())

    def _find_counters(self, timeout_s: float | None) -> None:
        reservation = self._reservation
        for index, charge in enumerate(reservation.charges):
            limit = reservation.match.limits[index]
            wait_s = (limit.policy.max_wait or 0) if timeout_s is None else timeout_s
            self._patience_us.append(int(min(wait_s, LONGEST_S) * 1_000_000 + 0.5))
            if wait_s and not charge.rule.shadow:
                self._counters[index] = reservation.store.identity, charge.rule.label, charge.key

    def steps(self) -> Steps:
        """Decide the reservation, once it can pass or cannot wait any longer."""
        verdicts = (yield from self._attempt()) if queues.are_clear(self._line) else []
        if self._reservation.is_decided:
            return
        if self._can_wait(verdicts, NEVER):
            verdicts = yield from self._forecast()
            can_wait = self._can_wait(verdicts, NEVER)
            if can_wait and (self._watch is None or queues.has_room(self._line)):
                verdicts = yield from self._stand_in_line(verdicts)
        if not self._reservation.is_decided:
            yield from self._refuse(verdicts)

    def _stand_in_line(self, forecast: list[Verdict]) -> Asking:
        charges, slowest = self._reservation.charges, self._slowest(forecast)
        self._arrived_us = self._now_us()
        self._deadline_us = self._arrived_us + max(self._patience_us)
        if not charges[slowest].rule.algorithm.holds_slot:
            # Each waiter ahead wakes a little late, which must not undo what was forecast.
            self._deadline_us += max(self._patience_us) // 20
        ticket = Ticket(self._number, self._line, Sleeper(self._watch), self._watch is not None)
        costs = {counter: charges[index].cost for index, counter in self._counters.items()}
        self._claims = Claims(self._reservation)
        queues.join(ticket, costs, self._counters[slowest])
        try:
            while True:
                if queues.is_next(ticket, now_us := self._now_us()):
                    verdicts = yield from self._attempt()
                    left_us = self._deadline_us - self._now_us()
                    if self._reservation.is_decided or not self._can_wait(verdicts, left_us):
                        return verdicts
                    yield from self._wait_for_room(ticket, verdicts)
                elif now_us < self._deadline_us:
                    self._claims.drop()
                    ticket.wakes_us = min(self._deadline_us, now_us + queues.patrol_us())
                    yield from ticket.sleeper.sleep((ticket.wakes_us - now_us) / 1e6)
                else:
                    break
        finally:
            queues.leave(ticket, self._reservation.is_decided)
            self._claims.drop()
        return (yield from self._forecast())

    def _wait_for_room(self, ticket: Ticket, verdicts: list[Verdict]) -> Steps:
        """As a head that the store has refused."""
        assert self._claims is not None
        now_us, index = self._now_us(), self._slowest(verdicts)
        wait_us = verdicts[index].wait_us - verdicts[index].rule.max_wait_us
        if _is_for_slot(verdicts[index]):
            claim = self._claims.held.get(index)
            age_us = now_us - (self._arrived_us if claim is None else claim.since_us)
            wait_us = min(_FIRST_POLL_US + age_us // 20, _SLOWEST_POLL_US)
        queues.move(ticket, counter := self._counters[index])
        promised_us = ticket.promised_us.setdefault(counter, now_us + wait_us)
        yield from self._claims.cover(index, wait_us, promised_us, now_us)
        pause_us = min(wait_us, max(_RECHECK_US, wait_us // 10), self._deadline_us - now_us)
        ticket.wakes_us = now_us + pause_us
        if hasattr(self._clock, "reach"):  # A test's clock is moved on, in place of a sleep.
            yield from ticket.sleeper.sleep(0)
            self._clock.reach(ticket.wakes_us / 1e6)
        else:
            yield from ticket.sleeper.sleep(max(0, ticket.wakes_us - self._now_us()) / 1e6)

    def _attempt(self) -> Asking:
        """Pass if there is room, and no other waiter claims it. A refusal leaves no trace."""
        attempt = self._provisional()
        if self._banning:  # A ban holds for a waiter, but to wait earns none.
            verdicts = yield from call(attempt.store, PEEK, attempt.charges)
            if strictest(verdicts).refuses():
                return self._outcome(verdicts)
            for rule in self._banning:
                rule.ban_us = 0
        yield from attempt.decide() or ()
        return self._outcome(attempt.verdicts)

    def _provisional(self) -> Reservation:
        """A copy of the reservation to try, with a probe for each counter that it may wait for."""
        reservation, asked = self._reservation, []
        self._banning = []
        for index, charge in enumerate(reservation.charges):
            rule = charge.rule.resized(charge.rule.limit, charge.rule.size)
            rule.is_provisional = True
            if rule.shadow:  # It holds nobody, so its bucket counts those who would have waited.
                rule.max_wait_us = self._patience_us[index]
            elif self._clock is None and index in self._counters and _is_fast_bucket(rule):
                rule.max_wait_us = _EARLY_US
            if rule.ban_us and not rule.shadow:
                self._banning.append(rule)
            asked.append(Charge(rule, charge.key, charge.cost))
        self._probed = [n for n in self._counters if not (self._claims and n in self._claims.held)]
        asked += [probe_for(asked[index]) for index in self._probed]
        attempt = Reservation(reservation.store, reservation.match, asked, None)
        attempt.is_shielded = attempt.is_shielded or self._claims is not None
        return attempt

    def _outcome(self, answers: list[Verdict]) -> list[Verdict]:
        verdicts = answers[: len(self._patience_us)]
        if not strictest(answers).refuses():
            self._conclude(verdicts)
            return verdicts
        for index, probe in zip(self._probed, answers[len(verdicts) :], strict=True):
            if not probe.allowed:
                heed(probe, verdicts[index])
                if self._claims is not None:
                    self._claims.drop()  # Or two waiters could each hold what the other needs.
        return verdicts

    def _forecast(self) -> Asking:
        """What each counter will say once it has served those who already wait for it."""
        charges = self._reservation.charges
        verdicts = yield from call(self._reservation.store, PEEK, charges)
        for index, counter in self._counters.items():
            behind = verdicts[index].counter()
            behind.count = min(behind.count + queues.backlog(self._line, counter), MAX_COUNT)
            behind.rule.algorithm.step(behind, charges[index].cost)
            if behind.wait_us > verdicts[index].wait_us:
                verdicts[index] = behind
        return verdicts

    def _can_wait(self, verdicts: list[Verdict], left_us: int) -> bool:
        for patience_us, verdict in zip(self._patience_us, verdicts, strict=False):
            least_us = 1 if _is_for_slot(verdict) else verdict.wait_us
            if verdict.refuses() and least_us > min(patience_us, left_us):
                return False
        return True

    def _slowest(self, verdicts: list[Verdict]) -> int:
        """The index of the counter to wait for. A slot comes first, as it may take any time."""
        return max(self._counters, key=lambda n: (_is_for_slot(verdicts[n]), verdicts[n].wait_us))

    def _refuse(self, verdicts: list[Verdict]) -> Steps:
        """A size of 0 has the store count the refusal and start any ban, and charge nothing."""
        if not strictest(verdicts).refuses():  # Only other waiters are in its way.
            verdict = verdicts[self._slowest(verdicts)]
            verdict.refuse(CONCURRENCY_RETRY_US, 0, verdict.reset_us)
        refusals, asked = [], []
        for charge, verdict in zip(self._reservation.charges, verdicts, strict=True):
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
        self._conclude(verdicts)

    def _conclude(self, verdicts: list[Verdict]) -> None:
        for index, charge in enumerate(self._reservation.charges):
            verdict = verdicts[index]
            verdict.rule = charge.rule
            if verdict.allowed:
                verdict.wait_us = 0
        self._reservation.take(verdicts)

    def _now_us(self) -> int:
        return round((monotonic() if self._clock is None else self._clock()) * 1_000_000)


def _is_for_slot(verdict: Verdict) -> bool:
    """Whether the wait is unknown, as a slot may come free at any moment. A ban's is known."""
    return verdict.rule.algorithm.holds_slot and 0 < verdict.wait_us <= CONCURRENCY_RETRY_US


def _is_fast_bucket(rule: Rule) -> bool:
    size, limit = rule.size, rule.limit
    is_fast = size * rule.window_us < _FAST_BUCKET_US * limit
    return is_fast and isinstance(rule.algorithm, TokenBucket)
