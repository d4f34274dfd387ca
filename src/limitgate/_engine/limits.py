"""Policies as they are applied: each with its rule, its conditions and its key."""

import functools
import math
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from limitgate._config.durations import microseconds
from limitgate._config.prices import TOKENS
from limitgate._config.quoting import shown
from limitgate._config.refusal import Refusal
from limitgate._config.schema import Policy
from limitgate._config.zones import local_time, zone_of
from limitgate._core.algorithms import ALGORITHMS, CalendarWindow
from limitgate._core.calendars import USUAL_ANCHOR, Calendar
from limitgate._core.charges import MAX_COUNT, Algorithm, Charge, Rule
from limitgate._core.errors import BadValue, PolicyError
from limitgate._engine.terms import ByPolicy, Vocabulary, checked_limit
from limitgate._llm.tariffs import Tariff
from limitgate._request.clients import Clients
from limitgate._request.conditions import conditions_of
from limitgate._request.keys import source_of


def checked_cost(cost: Any) -> int:
    """A cost from user code as an integer."""
    whole = hasattr(cost, "__index__") or (isinstance(cost, float) and cost.is_integer())
    if not whole or int(cost) < 0:
        raise BadValue(f"a cost must be a whole number of at least 0, not {shown(cost)}")
    return min(int(cost), MAX_COUNT)


class Limit:
    """A policy, compiled."""

    def __init__(
        self,
        policy: Policy,
        position: int,
        label: str,
        clients: Clients,
        refusal: Refusal | None,
        vocabulary: Vocabulary,
    ) -> None:
        self.policy = policy
        #: Its place in the file.
        self.position = position
        self._vocabulary = vocabulary
        self._folded_name = policy.name.casefold()
        self.rule = Rule(
            policy.name,
            label,
            _algorithm_of(policy),
            *rate_and_size(policy, *policy.numbers(None)),
            microseconds(policy.window or 0),
            microseconds(policy.ban or 0),
            policy.mode == "shadow",
        )
        if policy.is_fair_share:
            refusal = Refusal(status=503).over(refusal)
        #: Its engine sets this for a fair-share policy that is to be applied.
        self.fair_share: Any = None
        self.rule.refusal = refusal if policy.refusal is None else policy.refusal.over(refusal)
        self.tiers: dict[str, Rule] = {}
        for name, tier in policy.tiers.items():
            rate, size = rate_and_size(policy, *policy.numbers(tier))
            self.tiers[name] = self.rule.resized(rate, size)
        self.limit_function: Any = policy.limit if callable(policy.limit) else None
        self.anchor_function: Any = policy.anchor if callable(policy.anchor) else None
        self.has_functions = bool(self.limit_function or self.anchor_function)
        self._counted = {status for counted in policy.count for status in counted}
        self.conditions = conditions_of(policy, clients)
        self.key = source_of(policy.key, clients, policy.path)
        #: For a key that code gives. One that has a name is watched where it is read.
        is_named = any(each.name for each in policy.key_sources)
        self.key_watch = None if is_named else clients.watch(f"a key for {shown(policy.name)}")
        self.cost = policy.cost if isinstance(policy.cost, int) else 1
        self.cost_function = policy.cost if callable(policy.cost) else None
        self.tariff = None
        if policy.cost == TOKENS:
            self.tariff = Tariff(
                policy.prices, MAX_COUNT if self.limit_function else self.rule.size
            )
            self.cost_function = self.tariff.estimate

    def counts(self, status: int) -> bool:
        return not self._counted or status in self._counted

    def read(self, values: object) -> Any:
        """Given what this returns, `share` need not look through a dict again for each policy."""
        if values is None or type(values) is int or type(values) is str:
            return values
        return self._vocabulary.read(values)

    def share(self, values: object) -> Any:
        """What is meant for this policy, of one value or a dict by policy."""
        read = values if type(values) is ByPolicy else self.read(values)
        return read.get(self._folded_name) if type(read) is ByPolicy else read

    def charge(
        self, key: bytes, cost: object, tier: object, limit: object = None, anchor: object = None
    ) -> Charge:
        """A cost, tier, limit or anchor that is `None` is the policy's own."""
        rule = self.rule
        if tier is not None or limit is not None or anchor is not None or self.has_functions:
            rule = self._rule_for(self.share(tier), self.share(limit))
            if self.policy.calendar is not None:
                rule = self._anchored(rule, self.share(anchor))
        if cost is not None and type(cost) is not int:
            cost = self.share(cost)
        amount = self.cost if cost is None else checked_cost(cost)
        charge = Charge.__new__(Charge)  # On both builds, this takes half the time of a call.
        charge.rule = rule
        charge.key = key
        charge.cost = amount if rule.size else 1  # A limit of 0 refuses even a cost of 0.
        return charge

    def _rule_for(self, tier: object, limit: object) -> Rule:
        rule, name, policy = self.rule, "", self.policy
        if tier is not None:
            name = str(getattr(tier, "value", tier)).casefold()
            if (rule := self.tiers.get(name, rule)) is self.rule:
                self._vocabulary.note_tier(name)
        if limit is not None:
            numbers = policy.numbers(policy.tiers.get(name), checked_limit(limit, rule.name))
            rate, size = rate_and_size(policy, numbers[0], numbers[1])
            return rule.resized(rate, size)
        if self.limit_function is not None and not self.has_limit_for(tier):
            raise PolicyError(
                f"{shown(rule.name)} has no limit here: its function gave None, "
                "or this call has no request to ask it about and must pass limit="
            )
        return rule

    def _anchored(self, rule: Rule, anchor: object) -> Rule:
        if anchor is None and self.anchor_function is not None:
            raise PolicyError(
                f"{shown(rule.name)} has no anchor here: its function gave None, "
                "or this call has no request to ask it about and must pass anchor="
            )
        if anchor is None:
            return rule
        policy, moment = self.policy, local_time.read(anchor)
        window = _calendar_window(policy.calendar, policy.window, policy.months, moment)
        # To a store this is another window, so a ban or a look with no anchor leaves it alone.
        return rule.counted_by(window, rule.window_us - 1)

    def has_limit_for(self, tier: object) -> bool:
        """Whether a tier has a number of its own, which comes before the policy's function."""
        numbers = self.policy.tiers.get(str(getattr(tier, "value", tier)).casefold())
        return tier is not None and numbers is not None and numbers.limit is not None


def _algorithm_of(policy: Policy) -> Algorithm:
    if policy.is_fair_share:  # No store ever sees it.
        return Algorithm(policy.algorithm, 0)
    if policy.calendar is None:
        return ALGORITHMS[policy.algorithm]
    anchor = USUAL_ANCHOR if callable(policy.anchor) else policy.anchor
    return _calendar_window(policy.calendar, policy.window, policy.months, anchor)


@functools.lru_cache(10_000)
def _calendar_window(zone: str, window_s: float, months: int, anchor: datetime | None) -> Algorithm:
    return CalendarWindow(Calendar(zone_of(zone), int(window_s), months, anchor))


def rate_and_size(policy: Policy, limit: int, burst: int) -> tuple[int, int]:
    """Algorithms divide by the rate, so a limit of 0 is a size of 0 that refills at 1."""
    return max(limit, 1), burst + (min(limit, 1) if policy.algorithm == "leaky-bucket" else limit)


class Match:
    """The limits that apply to a request, in the file's order."""

    def __init__(self, limits: Sequence[Limit]) -> None:
        #: Those that count in the store, and the fair-share policies, which do not.
        self.limits = [each for each in limits if not each.policy.is_fair_share]
        self.shares = [each for each in limits if each.policy.is_fair_share]
        #: Whether the response's status or headers can change a charge.
        self.heeds_response = any(e.policy.count or e.policy.cost_header for e in self.limits)
        #: Whether something must be released when the response ends.
        self.holds_slots = any(each.rule.algorithm.holds_slot for each in self.limits)
        self._has_calendar = any(each.policy.calendar for each in self.limits)
        #: Whether a request may be held until its turn.
        self.waits = any(each.policy.max_wait for each in self.limits)
        #: How long `acquire` waits without a timeout.
        waits = (each.policy.max_wait for each in self.limits)
        self.patience_s = min(filter(None, waits), default=math.inf)

    def read(self, values: object) -> Any:
        """`Limit.read`, once for all."""
        if not self.limits:
            return values
        first: Limit = self.limits[0]
        return first.read(values)

    def check_takes_anchor(self) -> None:
        if not self._has_calendar:
            raise PolicyError('anchor: only a calendar has one; give the policy calendar="UTC"')

    def charges(
        self, key: object, cost: object, tier: object, limit: object = None, anchor: object = None
    ) -> list[Charge]:
        """What a call from code incurs under each limit."""
        charges, is_by_policy = [], isinstance(key, dict)
        if anchor is not None:
            self.check_takes_anchor()
        if len(self.limits) > 1:
            key = self.read(key) if is_by_policy else key
            cost, tier, limit = self.read(cost), self.read(tier), self.read(limit)
        for each in self.limits:
            its_key = each.share(key) if is_by_policy else key
            charges.append(each.charge(each.key.encode(its_key), cost, tier, limit, anchor))
        return charges

    def counters(self, key: object) -> list[Charge]:
        """Charges that only name a key's counters, whatever their limits are."""
        if is_by_policy := isinstance(key, dict):
            key = self.read(key)
        return [
            Charge(each.rule, each.key.encode(each.share(key) if is_by_policy else key), 0)
            for each in self.limits
        ]
