"""Measuring the backend's answers in rounds, each of which updates the controller.

Most rounds take whatever answers come. The first one and a probe's follow chosen requests to their
end instead: earlier ones have met another limit, and the first to finish are the cheap ones.
"""

import math
import struct
from dataclasses import astuple, fields
from typing import Final

from limitgate._engine.fair_share.controller import (
    PROBING,
    RELAX_AFTER_S,
    STARTING,
    Controller,
    Round,
)

_CONTROLLER: Final = struct.Struct(f"{len(fields(Controller))}d")
# Positions in `cells`, which begin with the controller's fields.
_STATE, _LIMIT, _LATENCY, _MIN_ANSWERS, _MIN_DURATION, _SLOW_S, _FIRST_S = range(7)
_ROUND, _BEGAN_AT, _CHOSEN_AT, _CHOSEN = range(20, 24)
_ANSWERS, _SUM, _SUM_OF_SQUARES, _SLOW, _QUEUED, _IN_FLIGHT, _ALL_ANSWERS = range(24, 31)
SAMPLER_CELLS: Final = 31

_MIN_PATIENCE_S, _MAX_PATIENCE_S, _PATIENCE_LATENCIES = 1.0, 60.0, 5.0
_RESOLUTION_S: Final = 1e-6


class Sampler:
    def __init__(self, cells: "memoryview[float]") -> None:
        """`cells` hold all of its state, so that workers can share it. They are zero at first."""
        self._cells = cells
        if not cells[_ROUND]:
            self._begin_round(Controller(), 0)

    def controller(self) -> Controller:
        return Controller(*_CONTROLLER.unpack_from(self._cells))

    def limit(self) -> float:
        return self._cells[_LIMIT]

    def latency_s(self) -> float:
        """0 until the first round has ended."""
        return self._cells[_LATENCY]

    def patience_s(self) -> float:
        """A request that takes longer is a long poll or a slow upload, and not ordinary load."""
        cells = self._cells
        latency_s = cells[_LATENCY]
        if not latency_s and 2 * cells[_ANSWERS] > cells[_MIN_ANSWERS]:
            latency_s = 6 * cells[_SUM] / cells[_ANSWERS]  # The slow ones are yet to come.
        expected_s = _PATIENCE_LATENCIES * latency_s or _MAX_PATIENCE_S
        return min(max(expected_s, _MIN_PATIENCE_S), _MAX_PATIENCE_S)

    def choose(self, now: float) -> float:
        """A request is admitted. Gives the number of the round that follows it, or 0."""
        cells = self._cells
        if not self._follows_requests() or self._has_enough(_CHOSEN, now):
            return 0
        if not cells[_CHOSEN]:
            cells[_BEGAN_AT], cells[_ALL_ANSWERS] = now, 0
        cells[_CHOSEN_AT] = now
        cells[_CHOSEN] += 1
        return cells[_ROUND]

    def add(self, number: float, latency_s: float, in_flight: float, has_queued: bool) -> None:
        """A request is answered. `number` is what `choose` gave for it."""
        self._cells[_ALL_ANSWERS] += 1
        self._cells[_FIRST_S] = self._cells[_FIRST_S] or latency_s
        if number == self._cells[_ROUND] or not self._follows_requests():
            self._add(min(latency_s, self.patience_s()) + _RESOLUTION_S, 1)
            self._cells[_IN_FLIGHT] += in_flight
            self._cells[_QUEUED] += has_queued

    def advance(self, now: float, steers: bool) -> None:
        """End the round if it is over."""
        cells = self._cells
        if not self._has_enough(_CHOSEN if self._follows_requests() else _ANSWERS, now):
            return
        missing = cells[_CHOSEN] - cells[_ANSWERS]
        # The first round must not wait for a request at the back of a long queue.
        is_overtaken = cells[_STATE] == STARTING and cells[_ALL_ANSWERS] >= 2 * cells[_CHOSEN]
        if missing <= 0 or is_overtaken or now > cells[_CHOSEN_AT] + self.patience_s():
            self._end_round(now, steers, max(missing, 0))

    def relax_if_quiet(self, queued_at: float, now: float) -> None:
        """With little traffic or none, no round would end the overload."""
        quiet_s = now - max(queued_at, self._cells[_BEGAN_AT]) - self.patience_s()
        if (controller := self.controller()).is_overloaded and quiet_s > RELAX_AFTER_S:
            controller.relax()
            self._begin_round(controller, now)

    def _follows_requests(self) -> bool:
        return self._cells[_STATE] == STARTING or self._cells[_STATE] == PROBING

    def _has_enough(self, position: int, now: float) -> bool:
        cells = self._cells
        is_long_enough = now > cells[_BEGAN_AT] + cells[_MIN_DURATION]
        return is_long_enough and cells[position] >= cells[_MIN_ANSWERS]

    def _add(self, latency_s: float, count: float) -> None:
        cells = self._cells
        cells[_ANSWERS] += count
        cells[_SUM] += count * latency_s
        cells[_SUM_OF_SQUARES] += count * latency_s * latency_s
        if latency_s > cells[_SLOW_S]:
            cells[_SLOW] += count

    def _end_round(self, now: float, steers: bool, missing: float) -> None:
        cells, controller = self._cells, self.controller()
        answered = max(cells[_ANSWERS], 1)
        self._add(min(self.patience_s(), now - cells[_CHOSEN_AT]), missing)
        mean_s = cells[_SUM] / cells[_ANSWERS]
        variance = max(cells[_SUM_OF_SQUARES] / cells[_ANSWERS] - mean_s * mean_s, 0)
        measured = Round(
            answers=cells[_ANSWERS],
            duration_s=now - cells[_BEGAN_AT],
            rate=cells[_ALL_ANSWERS] / (now - cells[_BEGAN_AT]),
            latency_s=mean_s,
            variation=math.sqrt(variance) / mean_s,
            slow=cells[_SLOW],
            in_flight=max(cells[_IN_FLIGHT] / answered, 1),
            was_limited=2 * cells[_QUEUED] > answered,
        )
        controller.update(measured, steers)
        self._begin_round(controller, now)

    def _begin_round(self, controller: Controller, now: float) -> None:
        _CONTROLLER.pack_into(self._cells, 0, *astuple(controller))
        for position in range(_CHOSEN, SAMPLER_CELLS):
            self._cells[position] = 0
        self._cells[_BEGAN_AT] = now
        self._cells[_ROUND] += 1
