"""Policies that are written without a name: rate strings and the middleware's short form."""

import functools
import hashlib
import re
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

from limitgate._config.durations import Rate, read_rates
from limitgate._config.form import Faults, spelled
from limitgate._config.quoting import place_of, shown, suggestion
from limitgate._config.schema import Policy, Settings
from limitgate._config.values import MAX_NAME_LENGTH
from limitgate._core.errors import PolicyError

_SETTINGS = [*(name for name in Settings.fields if name != "policies"), "clock"]
_NOT_POSITIVE = re.compile(r"\s*(-[0-9.]+|[0.]+)\s*[A-Za-z]*\s*")
#: The arguments of slowapi and Flask-Limiter that have another name here.
_RENAMED = {
    "deduct_when": "count",
    "error_message": "refusal",
    "exempt_when": "skip",
    "key_func": "key",
    "key_prefix": "namespace",
    "storage_uri": "store",
    "strategy": "algorithm",
}


def split_options(
    options: Mapping[str, Any], offered: Iterable[str] = ()
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split keyword arguments into a policy's fields and the limiter's settings.

    `offered` is what to suggest for an unknown one, if the caller takes others than those.
    """
    fields = {name: value for name, value in options.items() if name in Policy.fields}
    if spelled(fields.get("mode")) == "off":  # Only the setting has this value.
        del fields["mode"]
    settings = {name: value for name, value in options.items() if name not in fields}
    faults = Faults()
    for name in settings:
        if spelled(name) not in map(spelled, _SETTINGS):
            known = dict.fromkeys(offered or [*Policy.fields, *_SETTINGS])
            remedy = suggestion(_RENAMED.get(name, name), known)
            faults.add(place_of(name), f"unknown field; {remedy}")
    faults.check()
    return fields, settings


def from_rates(text: str, fields: Mapping[str, Any], route: str = "") -> list[Policy]:
    faults = Faults()
    for name in Rate._fields:
        if fields.get(name) is not None:
            faults.add(name, f"the rate {shown(text)} sets this; remove it, or change the rate")
    faults.check()
    rates = read_rates(text)
    policies = [_named({**fields, **rate._asdict()}, route) for rate in rates]
    if "name" in fields and len(rates) > 1:
        return [each.changed(name=f"{each.name} {_rate_of(each)}") for each in policies]
    return policies


def from_windows(windows: Iterable[float], fields: Mapping[str, Any], route: str) -> list[Policy]:
    """For the rates that a function gives. No name holds a number, so a new one keeps the count."""
    policies = []
    for window in windows:
        policy = _named({**fields, "limit": lambda request: None, "window": window}, route)
        name = f"{policy.name} {_rate_of(policy)}" if "name" in fields else policy.name
        policies.append(policy.changed(name=name.replace("a function/", "per ", 1)))
    return policies


@functools.lru_cache(1024)
def windows_and_numbers(text: object) -> tuple[tuple[float, ...], tuple[int, ...]]:
    """Those of what a rate function gave, by window. Of two numbers for one, the lower counts."""
    if not isinstance(text, str):
        raise PolicyError(
            f'the rate function gave {shown(text)}; return a rate such as "5/minute", '
            "and use skip= for requests that have no limit"
        )
    lowest = {window: limit for limit, window in sorted(read_rates(text), reverse=True)}
    return tuple(sorted(lowest)), tuple(lowest[window] for window in sorted(lowest))


def short_form(fields: Mapping[str, Any]) -> Policy:
    """Here alone, a limit or window that is missing, zero or negative means 60 a minute."""
    if spelled(fields.get("algorithm")) == "fairshare":
        return _named(fields, "")
    numbers = {name: _or_60(fields.get(name)) for name in ("limit", "window")}
    return _named({**fields, **numbers}, "")


def traits_of(policy: Policy) -> dict[str, object]:
    """How a policy counts, beyond what its name says. A function stands as its code or type."""
    traits: dict[str, object] = {}
    for name in ("key", "limit", "burst", "cost", "cost_header", "count", "mode"):
        if callable(value := getattr(policy, name)):
            traits[name] = getattr(value, "__code__", type(value))
        elif name not in ("key", "limit") and value != Policy.fields[name].default:
            traits[name] = value
    return traits


def _or_60(value: object) -> object:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, str):
        return 60 if _NOT_POSITIVE.fullmatch(value) else value
    return 60 if value is None or (isinstance(value, int | float) and value <= 0) else value


def _named(fields: Mapping[str, Any], route: str) -> Policy:
    """Name a policy after its rate, what it covers and its key, so that equal limits stay apart."""
    policy = Policy.read({"name": "unnamed", **fields})
    if "name" in fields:
        return policy
    covered = (",".join(sorted(part)) for part in (policy.methods, policy.host, policy.path))
    key = "a function" if callable(policy.key) else " + ".join(map(str, policy.key))
    by = "" if key == "ip" else f"by {key}"
    name = " ".join(filter(None, (_rate_of(policy), *covered, route, by)))
    if policy.when or policy.unless:  # Their values may be secrets.
        tests = [
            sorted((source, sorted(map(str, values))) for source, values in each.items())
            for each in (policy.when, policy.unless)
        ]
        name += f" if {_digest(repr(tests))[:8]}"
    if len(name) > MAX_NAME_LENGTH or not name.isprintable():
        name = f"{_rate_of(policy)} {_digest(name)}"
    return policy.changed(name=name)


def _rate_of(policy: Policy) -> str:
    if policy.is_fair_share:
        return f"fair share of {policy.limit}" if policy.limit else "fair share"
    limit = "a function" if callable(policy.limit) else policy.limit
    if policy.calendar:
        return f"{limit}/{policy.period}"
    return f"{limit}{str(Rate(0, policy.window)).removeprefix('0')}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]
