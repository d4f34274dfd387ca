"""Where periods begin in a time zone: on the clock, or counted from an anchor."""

import bisect
import copy
from calendar import monthrange
from datetime import datetime, timedelta, tzinfo
from typing import Final

#: By the seconds that a window of one has when it is written as a duration.
UNITS: Final = {
    60: "minute",
    3600: "hour",
    86_400: "day",
    7 * 86_400: "week",
    30 * 86_400: "month",
    360 * 86_400: "year",
}
#: A Monday at which a day, a month and a year begin.
USUAL_ANCHOR: Final = datetime(2001, 1, 1)
_MEAN_MONTH_S: Final = 2_629_746


class Calendar:
    def __init__(
        self, zone: tzinfo, window_s: int, months: int, anchor: datetime | None = None
    ) -> None:
        """A period is some `months`, or else `window_s`. Whole days follow the local time."""
        self._zone = zone
        self._window_s = window_s
        self._months = months
        self._is_anchored = anchor is not None
        anchor = anchor or USUAL_ANCHOR
        self._anchor = anchor.astimezone(zone) if anchor.tzinfo else anchor.replace(tzinfo=zone)
        self._starts = (0, 0, 0, 0)

    def with_period(self, start_us: int, end_us: int) -> "Calendar":
        """A copy that has this period, for a counter whose anchor is not known."""
        changed = copy.copy(self)
        changed._starts = start_us - 1, start_us, end_us, end_us + 1
        return changed

    def around(self, now_us: int) -> tuple[int, int, int, int]:
        """When the previous period, the present one and the next two begin."""
        starts = self._starts
        if not starts[1] <= now_us < starts[2]:
            start, end = self._period(now_us // 1_000_000)
            before, after = self._period(start - 1)[0], self._period(end)[1]
            starts = self._starts = before * 10**6, start * 10**6, end * 10**6, after * 10**6
        return starts

    def _period(self, now: int) -> tuple[int, int]:
        anchor = self._anchor
        elapsed = now - int(anchor.timestamp())
        if self._window_s % 86_400:
            if not self._is_anchored:
                return self._period_on_the_clock(now)
            start = now - elapsed % self._window_s
            return start, start + self._window_s
        number = elapsed // (self._months * _MEAN_MONTH_S or self._window_s)
        while self._start(number) > now:
            number -= 1
        while (end := self._start(number + 1)) <= now:
            number += 1
        return self._start(number), end

    def _start(self, number: int) -> int:
        """Of a time that comes twice, the first. One that clocks skip comes as much later."""
        anchor = self._anchor
        if not self._months:
            return int((anchor + timedelta(seconds=number * self._window_s)).timestamp())
        year, month = divmod(anchor.year * 12 + anchor.month - 1 + number * self._months, 12)
        day = min(anchor.day, monthrange(year, month + 1)[1])
        return int(anchor.replace(year, month + 1, day, fold=0).timestamp())

    def _period_on_the_clock(self, now: int) -> tuple[int, int]:
        """A change of clocks ends a period, so an hour that repeats is two."""
        offset = self._offset(now)
        start = now - (now + offset) % self._window_s
        past, future = range(start, now), range(now, start + self._window_s)
        return (
            start + bisect.bisect(past, False, key=lambda at: self._offset(at) == offset),
            now + bisect.bisect(future, False, key=lambda at: self._offset(at) != offset),
        )

    def _offset(self, moment: int) -> int:
        offset = datetime.fromtimestamp(moment, self._zone).utcoffset() or timedelta()
        return int(offset.total_seconds())
