"""The names of time zones."""

import difflib
import functools
from datetime import UTC, tzinfo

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
        close = difflib.get_close_matches(folded, known, 1)
        remedy = (
            f"did you mean {shown(known[close[0]])}?" if close else 'write one like "Asia/Tokyo"'
        )
        raise PolicyError(f"{shown(name)} is not a time zone; {remedy}")
    return known[folded]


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
