"""How each policy's outcomes are spread over the logs' time, in memory that does not grow."""

import itertools
from collections.abc import Callable

COLUMNS = 60
_MAX_SAMPLES = 1000

#: For each policy, how many requests it has allowed and limited so far.
Totals = list[tuple[int, int]]


class Timeline:
    """Samples the running totals whenever the logs' clock leaves the present span."""

    def __init__(self, totals: Callable[[], Totals]) -> None:
        self._totals = totals
        self._span_us = 1_000_000
        #: The start of each span, and the totals at its end.
        self._samples: list[tuple[int, Totals]] = []
        self.span_start_us = self.span_end_us = 0
        self.first_us = self.last_us = 0

    def begin_span(self, now_us: int) -> None:
        if self.span_end_us:
            self._samples.append((self.span_start_us, self._totals()))
        else:
            self.first_us = now_us
        if len(self._samples) > _MAX_SAMPLES:
            self._samples, self._span_us = self._samples[::2], self._span_us * 2
        self.span_start_us, self.span_end_us = now_us, now_us + self._span_us

    def close(self, now_us: int) -> None:
        self._samples.append((now_us, self._totals()))
        times = [self.first_us, *(time for time, _ in self._samples)]
        self.first_us, self.last_us = min(times), max(times)

    def columns(self, policy: int) -> tuple[list[int], list[int]]:
        """What the policy at this position allowed and limited, in `COLUMNS` equal spans."""
        allowed, limited = [0] * COLUMNS, [0] * COLUMNS
        totals = [(0, (0, 0)), *((time, each[policy]) for time, each in self._samples)]
        for (_, before), (time, after) in itertools.pairwise(totals):
            column = (time - self.first_us) * COLUMNS // (self.last_us - self.first_us or 1)
            column = min(column, COLUMNS - 1)
            allowed[column] += after[0] - before[0]
            limited[column] += after[1] - before[1]
        return allowed, limited
