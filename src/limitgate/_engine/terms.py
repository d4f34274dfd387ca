"""What code says beside a key: costs, limits and tiers, as one value or as a dict by policy."""

from collections.abc import Mapping
from numbers import Number
from typing import Any

from limitgate._config.keywords import Anchor
from limitgate._config.policy import MAX_LIMIT
from limitgate._config.quoting import shown, suggestion, text_of
from limitgate._config.schema import Settings
from limitgate._core.errors import PolicyError
from limitgate._core.logs import log
from limitgate._core.process import process

#: One number for every policy, or a dict by policy. `None` leaves it to the policy.
Amounts = int | Mapping[str, int | None] | None
Anchors = Anchor | Mapping[str, Anchor]

_MOST_TIERS_LOGGED = 100


def checked_limit(limit: Any, policy: str) -> int:
    """Databases also give whole numbers as floats and decimals."""
    is_number = isinstance(limit, (int, Number)) and not isinstance(limit, (bool, complex))
    if not (is_number and 0 <= float(limit) <= MAX_LIMIT) or limit % 1:
        raise PolicyError(
            f"limit: {shown(limit)} is not one for {shown(policy)}; "
            f"give a whole number from 0 to {MAX_LIMIT:,}"
        )
    return int(limit)


class ByPolicy(dict[str, Any]):
    """A dict by policy whose names have been checked and case-folded."""


class Vocabulary:
    """The names of a plan's policies and tiers, so that a misspelt one does not pass in silence."""

    def __init__(self, settings: Settings) -> None:
        self.policies = {policy.name.casefold() for policy in settings.policies}
        self._tiers = {tier for policy in settings.policies for tier in policy.tiers}
        self._tiers |= set(settings.tiers)

    def read(self, values: object) -> Any:
        """A dict by policy as a `ByPolicy`, and one value for all as it is."""
        if type(values) is ByPolicy or not isinstance(values, Mapping):
            return values
        found = ByPolicy()
        for name, value in values.items():
            if (folded := text_of(name).casefold()) not in self.policies:
                remedy = suggestion(name, sorted(self.policies))
                raise PolicyError(f"no policy is named {shown(name)}; {remedy}")
            found[folded] = value
        return found

    def note_tier(self, tier: str) -> None:
        if tier in self._tiers:
            return
        # For the whole process, as a handler may make a limiter for each request.
        logged: set[str] = process.kept("logged tiers", set)
        if tier in logged or len(logged) > _MOST_TIERS_LOGGED:
            return
        logged.add(tier)
        known = ", ".join(sorted(self._tiers)[:40])
        log.warning(
            "No policy has the tier %s, so each applies its own limit. %s. "
            "To give a number in place of a tier, pass limit=.",
            shown(tier),
            f"The tiers are {known}" if known else "None has any",
        )
