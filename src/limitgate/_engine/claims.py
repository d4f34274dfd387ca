"""Which code uses which counters in this process, so that no two limits merge by accident.

A counter is known by its policy's name. The default store adds the place of a limit that nobody
named. A named store does not, as other programs must find the counter, so there two such limits
with one name are refused.

A framework sets up some limits only at a request, when it is too late to stop the start. Such a
limit gives way: it adds its place after all. It does so only for a rival that comes first in every
worker, so the order of requests never decides which of the two keeps the name.
"""

import copy
import sys
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from limitgate._config.quoting import shown
from limitgate._core.errors import PolicyError
from limitgate._core.logs import Notice
from limitgate._engine.places import Place
from limitgate._engine.plan import Plan
from limitgate._stores import choice

# Handlers may make limits of ever new rates or namespaces.
_MOST_CLAIMS = 20_000

_log_merged = Notice("Perhaps by accident, %s.", every_s=60)


class _Claim(NamedTuple):
    place: Place
    is_named: bool
    is_on_route: bool
    window: float


# These hold copies of places, so that a place itself goes with its limit.
_claims: dict[tuple[str | None, str], _Claim] = {}
_announced: dict[Hashable, Place] = {}


def announce(names: Iterable[Hashable], place: Place) -> None:
    """Note that a route limit will go by these names. The place that sorts first gets each."""
    for name in () if _is_remade_freely() else names:
        if name not in _announced or place.scope < _announced[name].scope:
            _announced[name] = copy.copy(place)


def is_announced_elsewhere(names: Iterable[Hashable], place: Place) -> bool:
    firsts = (_announced.get(name, place) for name in names)
    return any(each.scope != place.scope and not each.is_same(place) for each in firsts)


def must_give_way(plan: Plan, url: str, place: Place, is_on_route: bool) -> bool:
    """Whether an unnamed limit has the name of one that every worker makes before it."""
    for limit in plan.limits:
        first = _claims.get((url, limit.rule.label))
        if first is None or first.is_named or first.is_on_route or first.place.is_same(place):
            continue
        if is_on_route or place.comes_after(first.place):
            return True
    return False


def claim(plan: Plan, url: str | None, place: Place, is_named: bool, is_on_route: bool) -> None:
    """Raises `PolicyError` if it is unclear whether this limit is the same as an earlier one.

    Limits that share by name, but in windows that differ, are refused only during an import.
    """
    if url == "memory://" or _is_remade_freely():
        return
    for limit in plan.limits:
        new = _Claim(copy.copy(place), is_named, is_on_route, limit.policy.window)
        key = url, limit.rule.label
        first = _claims.setdefault(key, new) if len(_claims) < _MOST_CLAIMS else _claims.get(key)
        if first is None or first.place.is_same(place):
            continue
        both = f"the limits made at {first.place.text} and {place.text}"
        name = shown(limit.policy.name)
        if not (is_named or first.is_named):
            raise PolicyError(
                f"{both} would share their counters, as both go by {name}. Give each its own "
                "name= to keep them apart, or both the same name= to share"
            )
        if first.window != new.window:
            problem = (
                f"{both} share their counters, as both go by {name}. Their windows differ, so "
                "rename one, or give its limiter a namespace="
            )
            if first.place.is_at_import and place.is_at_import and not is_on_route:
                raise PolicyError(problem)
            _log_merged(problem)


def _is_remade_freely() -> bool:
    """Tests and interactive shells make one limit again and again, in different places."""
    return choice.is_test_run() or hasattr(sys, "ps1")
