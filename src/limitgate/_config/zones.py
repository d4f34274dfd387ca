"""The names of time zones, and times in them."""

import difflib
import functools
import re
from datetime import UTC, date, datetime, tzinfo

from limitgate._config import values
from limitgate._config.form import kind
from limitgate._config.quoting import shown
from limitgate._core.errors import PolicyError


@kind(type="string", examples=["UTC", "Europe/Berlin"])
def zone_name(value: object) -> str:
    """The name as the zone database spells it."""
    name = values.text(str(value) if isinstance(value, tzinfo) else value, "Europe/Berlin")
    if name.upper() == "UTC":
        return "UTC"
    known = _names()
    if not known:
        raise PolicyError(f"{shown(value)} needs time zone data; run: pip install tzdata")
    if (folded := name.casefold().replace(" ", "_")) not in known:
        meant = _meant_by(folded, known)
        remedy = f"did you mean {shown(meant)}?" if meant else 'write one like "Asia/Tokyo"'
        raise PolicyError(f"{shown(name)} is not a time zone; {remedy}")
    return known[folded]


def _meant_by(folded: str, known: dict[str, str]) -> str | None:
    """The zone of an offset, or of a city. Names that are merely alike have other times."""
    if offset := re.fullmatch(r"(?:utc|gmt)?_?([+-])0?([0-9]+)(?::?00)?", folded):
        return known.get(f"etc/gmt{'-' if offset[1] == '+' else '+'}{offset[2]}")  # Signs reversed.
    cities = {each.rpartition("/")[2]: known[each] for each in known if "/" in each}
    city = folded.rpartition("/")[2]
    close = difflib.get_close_matches(city, cities, 1, cutoff=0.85)
    return cities[close[0]] if close and re.fullmatch(r"[a-z_-]{4,}", city) else None


@kind(type="string", examples=["2026-01-15T13:40"])
def local_time(value: object) -> datetime:
    """From ISO 8601, a `date` or a `datetime`. With no offset, it is in the calendar's zone."""
    try:
        moment = datetime.fromisoformat(str(value).strip().upper())
    except ValueError:
        moment = datetime.min
    if not (isinstance(value, str | date) and 1900 <= moment.year < 3000):
        raise PolicyError(f'{shown(value)} is not a date or time; write "2026-01-15T13:40"')
    return moment.replace(microsecond=0)


def zone_of(name: str) -> tzinfo:
    import zoneinfo

    return UTC if name == "UTC" else zoneinfo.ZoneInfo(name)


@functools.cache
def _names() -> dict[str, str]:
    import zoneinfo

    # "localtime" would be another zone on each host.
    return {
        each.casefold(): each for each in sorted(zoneinfo.available_timezones() - {"localtime"})
    }
