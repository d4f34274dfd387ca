"""Finding how many requests a backend can have in flight, from its latency alone.

By Little's law, a backend serves `throughput * idle latency` requests at once, and any more only
queue inside it. So under overload the limit is a little above that product. The idle latency is
measured by a probe, which lowers the limit until throughput falls. Nothing else raises it, so
lasting overload cannot make the limit drift.
"""

import math
from dataclasses import dataclass
from typing import Final, NamedTuple

#: The first requests are being measured.
STARTING: Final = 0
#: No overload is evident. The limit only slows a surge down, and nobody is refused.
RELAXED: Final = 1
PROBING: Final = 2
STEERING: Final = 3

_FIRST_LIMIT, _MIN_RELAXED_LIMIT = 64, 32
# Levels of latency, each a multiple of the idle latency plus seconds: the aim under overload, what
# shows an overload, and the most that a surge may cause before that.
_TARGET, _SLOW, _SURGE = (1.5, 0.002), (2.0, 0.1), (3.0, 0.3)
# A probe's limit, as a share of what the backend is thought to serve at once.
_PROBE_SHARE = 0.65
# Below this share of its throughput, a backend has no queue. It takes more evidence to believe that
# it has become slower.
_UNSATURATED, _SURELY_UNSATURATED = 0.8, 0.6
# A limit that has moved by this factor may rest on an idle latency that no longer holds.
_MOVED = 1.5
_PROBE_AFTER_ROUNDS, _MAX_FULL_ROUNDS = 60, 4
_ALIKE, _VARIED = 0.15, 0.5
RELAX_AFTER_S = 3.0
_LONG_BACKLOG_S = 4.0
_MIN_ROUND_S, _MIN_ANSWERS = 0.05, 8
# A round's standard error to aim for, its most answers, and its least length in idle latencies.
_ROUNDS = {RELAXED: (0.2, 32, 1), PROBING: (0.12, 48, 0), STEERING: (0.06, 200, 2)}


class Round(NamedTuple):
    """What was measured of the backend's answers under one limit."""

    answers: float
    duration_s: float
    #: All answers a second, also those that were not measured.
    rate: float
    #: The mean, and the standard deviation as a share of it.
    latency_s: float
    variation: float
    #: How many took longer than `Controller.slow_s`.
    slow: float
    #: The mean of how many requests were in flight.
    in_flight: float
    #: Whether most of the requests had queued for their slot.
    was_limited: bool

    @property
    def throughput(self) -> float:
        """Requests of one cost end in bursts, which mislead a count, but not Little's law."""
        return self.rate if self.variation > _VARIED else self.in_flight / self.latency_s

    def high_latency_s(self, standard_errors: float) -> float:
        """An estimate that is too high costs a little latency. One too low costs throughput."""
        return self.latency_s * (1 + standard_errors * self.variation / math.sqrt(self.answers))


@dataclass
class Controller:
    """Every field is a number, so that workers can share it. `Sampler` uses the first seven."""

    state: float = STARTING
    limit: float = _FIRST_LIMIT
    latency_s: float = 0
    min_answers: float = 2 * _MIN_ANSWERS
    min_duration_s: float = 0
    slow_s: float = math.inf
    #: The latency of the first answer of all, which cannot have met a queue.
    first_s: float = 0
    idle_s: float = math.inf
    #: Answers a second, outside probes.
    throughput: float = 0
    is_overloaded: float = False
    smoothed_latency_s: float = 0
    variation: float = 0
    #: The limit that the last probe led to. During one, what was in flight before it.
    probed_limit: float = 0
    #: Rounds at the limit: in a row while relaxed, and since the last probe while steering.
    full_rounds: float = 0
    unlimited_s: float = 0

    def update(self, measured: Round, steers: bool) -> None:
        """Without `steers`, the limit is not applied, so this only watches."""
        if steers and self.state == PROBING:
            self._conclude_probe(measured)
        elif steers and self.state == STEERING:
            self._steer(measured)
        else:
            self._watch(measured)
            if steers and self.is_overloaded:
                self._probe(measured)
        error, max_answers, latencies = _ROUNDS[int(self.state)]
        self.latency_s, self.slow_s = measured.latency_s, self._level(_SLOW)
        self.variation = max(measured.variation, 0.95 * self.variation)
        self.min_answers = min(max((self.variation / error) ** 2, _MIN_ANSWERS), max_answers)
        self.min_duration_s = max(latencies * self.idle_s, _MIN_ROUND_S)

    def _watch(self, measured: Round) -> None:
        high_s = measured.high_latency_s(2)
        self.smoothed_latency_s = 0.7 * (self.smoothed_latency_s or high_s) + 0.3 * high_s
        self.state, self.idle_s = RELAXED, min(self.idle_s, self.smoothed_latency_s)
        self.throughput = (measured.rate + (self.throughput or measured.rate)) / 2
        self.limit = max(_MIN_RELAXED_LIMIT, round(self.throughput * self._level(_SURGE)))
        # Costly requests make a few answers slow, and a queue makes most of them slow. If most
        # skip the queue, as cached pages do, it shows only as slots that stay full.
        are_most_slow = measured.slow > measured.answers / 2 + math.sqrt(measured.answers)
        is_full = measured.was_limited and measured.latency_s > self._level(_SLOW)
        self.full_rounds = self.full_rounds + 1 if is_full else 0
        self.is_overloaded = are_most_slow or self.full_rounds > _MAX_FULL_ROUNDS
        # After a start under overload, `idle_s` includes a queue. That makes latencies alike, and
        # far above the first one. Costs that differ would not make them alike.
        is_crowded = measured.in_flight > _MIN_RELAXED_LIMIT and measured.variation < _ALIKE
        is_surge = measured.latency_s > _SURGE[0] * self.first_s + _SURGE[1]
        if is_crowded and is_surge and not self.probed_limit:
            self.idle_s, self.variation, self.is_overloaded = self.first_s, 0, True

    def _probe(self, measured: Round) -> None:
        self.state, self.probed_limit = PROBING, measured.in_flight
        # The idle latency may be out of date, and a probe that is too deep wastes the backend.
        # But after a start under overload, each shallow one would wait for a long backlog.
        is_backlogged = self.idle_s == self.first_s and measured.latency_s > _LONG_BACKLOG_S
        least = measured.in_flight / (16 if is_backlogged else 3)
        wanted = max(_PROBE_SHARE * self.throughput * self.idle_s, least)
        self.limit = max(1, math.floor(wanted))

    def _conclude_probe(self, measured: Round) -> None:
        throughput = measured.throughput
        share = _SURELY_UNSATURATED if measured.latency_s > self._level(_TARGET) else _UNSATURATED
        if throughput > share * self.throughput and measured.was_limited and self.limit > 1:
            self.limit, self.throughput = self.limit // 2, (self.throughput + throughput) / 2
            return
        self.state, self.idle_s = STEERING, measured.high_latency_s(1)
        self.limit = self.probed_limit = min(self._best(), math.ceil(_MOVED * self.probed_limit))
        self.full_rounds = self.unlimited_s = 0

    def _steer(self, measured: Round) -> None:
        self.throughput = measured.throughput
        if measured.was_limited:
            self.limit, self.unlimited_s = self._best(), 0
            self.full_rounds += 1
            has_moved = not 1 / _MOVED <= self.limit / self.probed_limit <= _MOVED
            if has_moved or self.full_rounds > _PROBE_AFTER_ROUNDS:
                self._probe(measured)
            return
        self.limit = max(self.limit, self._best())
        self.unlimited_s += measured.duration_s
        if self.unlimited_s > RELAX_AFTER_S:
            self.relax()

    def relax(self) -> None:
        self.state, self.limit = RELAXED, max(self.limit, _MIN_RELAXED_LIMIT)
        self.smoothed_latency_s, self.full_rounds, self.is_overloaded = self.idle_s, 0, False
        self.min_answers = _MIN_ANSWERS

    def _best(self) -> float:
        """With two, the backend has a request to go on with while the next is on its way."""
        return max(2, round(self.throughput * self._level(_TARGET)))

    def _level(self, level: tuple[float, float]) -> float:
        return level[0] * self.idle_s + level[1]
