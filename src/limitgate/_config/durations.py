"""Durations ("15m") and rate strings ("10/second; 1000/day")."""

import math
import re
from datetime import timedelta
from typing import NamedTuple

from limitgate._config.form import kind
from limitgate._config.quoting import shown
from limitgate._core.errors import PolicyError

_DAY = 86_400
MONTH_S = 30 * _DAY
SHORTEST_S = 0.001
LONGEST_S = 3650 * _DAY

# Months and years are as long as the `limits` package makes them, so its strings carry over.
_UNITS = {
    "year years yr y": 360 * _DAY,
    "month months mo": 30 * _DAY,
    "week weeks wk w": 7 * _DAY,
    "day days d": _DAY,
    "hour hours hr hrs h": 3600,
    "minute minutes min mins m": 60,
    "second seconds sec secs s": 1,
    "millisecond milliseconds ms": 0.001,
}
_SECONDS_IN = {name: seconds for names, seconds in _UNITS.items() for name in names.split()}
_NUMBER = r"[0-9]{1,15}(?:\.[0-9]{1,15})?"
_TERM = re.compile(rf"({_NUMBER}) ?([a-z]+) ?")
_RATE = re.compile(r"([0-9]{1,18}) ?(?:/|per) ?(.+)")


class Months(float):
    """Seconds that were written as months or years, which an anchor tells from 30 or 360 days."""


def _tidy(text: str) -> str:
    return " ".join(text.lower().split())


def _seconds_in(text: str) -> float:
    """The length of tidy text such as "90", "1.5 hours" or "1h30m"; NaN if it is none."""
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not 0 < len(text) < 100 or _TERM.sub("", text):
        return math.nan
    terms = _TERM.findall(text)
    return sum(float(number) * _SECONDS_IN.get(unit, math.nan) for number, unit in terms)


@kind(
    anyOf=[
        {"type": "number", "minimum": SHORTEST_S, "maximum": LONGEST_S},
        {"type": "string", "pattern": r"^\s*[0-9]", "examples": ["500ms", "15m", "1 day"]},
    ]
)
def duration(value: object) -> float:
    """Seconds, from a number, text or a timedelta."""
    seconds = math.nan
    if isinstance(value, str):
        seconds = _seconds_in(_tidy(value))
    elif isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, int | float) and not isinstance(value, bool):
        seconds = min(max(value, 0), LONGEST_S + 1)
    if math.isnan(seconds):
        raise PolicyError(f'{shown(value)} is not a duration; write "15m" or 900')
    if not SHORTEST_S <= seconds <= LONGEST_S:
        raise PolicyError(f"{shown(value)} is out of range; write from 1 ms to 3650 days")
    in_months = isinstance(value, str) and re.fullmatch(r"[0-9.]+ ?(mo|y)[a-z]*", _tidy(value))
    is_whole = (in_months or isinstance(value, Months)) and not seconds % MONTH_S
    return Months(seconds) if is_whole else round(float(seconds), 6)


def microseconds(seconds: float) -> int:
    return round(seconds * 1_000_000)


class Rate(NamedTuple):
    limit: int
    window: float

    def __str__(self) -> str:
        """The one spelling of this rate, which names the policy that it stands for."""
        for unit in ("day", "hour", "minute", "second"):
            count, rest = divmod(self.window, _SECONDS_IN[unit])
            if not rest:
                return f"{self.limit}/{unit}" if count == 1 else f"{self.limit}/{count:.0f} {unit}s"
        return f"{self.limit}/{self.window} seconds"


def read_rates(text: str) -> list[Rate]:
    """The distinct rates in a string such as "10/second; 100 per 5 minutes"."""
    parts = [part.strip() for part in re.split(r"[;,|]", text)]
    return list(dict.fromkeys(map(_rate, [part for part in parts if part] or [text])))


def _rate(part: str) -> Rate:
    problem = "it needs a count and a period"
    if match := _RATE.fullmatch(_tidy(part)):
        count, period = int(match[1]), match[2]
        try:
            window = duration.read(f"1 {period}" if period in _SECONDS_IN else period)
        except PolicyError:
            problem = f"{shown(period)} is not a period from 1 ms to 3650 days"
        else:
            return Rate(count, window)
    raise PolicyError(f'{shown(part)} is not a rate: {problem}; write "5/minute" or "5 per 10s"')
