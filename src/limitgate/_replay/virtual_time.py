"""A driver for requests that wait, which moves a clock on in place of sleeping."""

import heapq
import itertools

from limitgate._engine.sleeper import Sleeper
from limitgate._engine.steps import Steps


class VirtualTime:
    def __init__(self) -> None:
        self.now_us = 0
        self._order = itertools.count()
        #: When to go on with which steps. A sleep's two alarms share the list, and one empties it.
        self._alarms: list[tuple[int, int, list[Steps]]] = []

    def now_s(self) -> float:
        return self.now_us / 1e6

    def run(self, steps: Steps) -> None:
        """Take the steps up to their next sleep."""
        for wait in steps:
            if isinstance(wait, Sleeper):
                asleep = [steps]
                self._set(round(wait.seconds * 1e6), asleep)
                wait.on_wake(lambda: self._set(0, asleep))  # noqa: B023
                return
            wait.block()

    def advance_to(self, moment_us: int) -> None:
        while self._alarms and self._alarms[0][0] <= moment_us:
            due_us, _, asleep = heapq.heappop(self._alarms)
            if asleep:
                self.now_us = due_us
                self.run(asleep.pop())
        self.now_us = moment_us

    def _set(self, delay_us: int, asleep: list[Steps]) -> None:
        heapq.heappush(self._alarms, (self.now_us + delay_us, next(self._order), asleep))
