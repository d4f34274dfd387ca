"""Help for testing an app that has limits."""

import time
from datetime import datetime, timedelta

from limitgate._config.durations import duration
from limitgate._core.process import process
from limitgate._engine.lifecycle import clear_private_stores

__all__ = ["FakeClock", "isolate", "reset"]


class FakeClock:
    """A clock that moves only when told to. Pass it as `clock=`."""

    def __init__(self, now: float | datetime | None = None) -> None:
        if isinstance(now, datetime):
            now = now.timestamp()
        #: Unix seconds. Set it to jump, backwards too.
        self.now = float(int(time.time())) if now is None else now

    def __call__(self) -> float:
        return self.now

    def advance(self, by: float | str | timedelta) -> None:
        """Move on by seconds or a timedelta, which may be negative, or by text such as "15m"."""
        if isinstance(by, timedelta):
            by = by.total_seconds()
        self.now = round(self.now + (by if isinstance(by, int | float) else duration.read(by)), 6)

    def reach(self, moment: float) -> None:
        """Move on to a time, unless it has passed. A limiter does this in place of sleeping."""
        self.now = max(self.now, round(moment, 6))


def isolate() -> None:
    """From now on, a new limiter that names no store shares its counters with nobody."""
    process.is_isolated = True


def reset() -> None:
    """Clear the counters of every limiter that shares them with nobody."""
    clear_private_stores()
