"""Every field of a policy."""

from collections.abc import Callable, Mapping
from datetime import datetime, tzinfo
from typing import Any, get_args

from limitgate._config import conditions, http, keywords, patterns, values
from limitgate._config.conditions import Tests
from limitgate._config.durations import MONTH_S, Months, Rate, duration
from limitgate._config.form import Faults, Field, Form, Kind, Schema, spelled
from limitgate._config.http import Source
from limitgate._config.keywords import Algorithm, Duration, Mode, Section, Words
from limitgate._config.patterns import PathPattern
from limitgate._config.prices import TOKENS, Price, by_model, cost_up_to
from limitgate._config.quoting import shown
from limitgate._config.refusal import Refusal
from limitgate._config.values import by_name, list_of, one_of, or_function, whole_number
from limitgate._config.zones import local_time, zone_name
from limitgate._core.calendars import UNITS

MAX_LIMIT = 10**12

# Keeps every moment that a counter can name, in microseconds, within a Lua number's 53 bits.
_LONGEST_REPAYMENT_S = 100 * 365 * 86_400

_FAIR_SHARE_FIELDS = (
    *("name", "description", "algorithm", "limit", "key", "max_wait", "tiers", "tier", "mode"),
    *("path", "methods", "host", "when", "unless", "replaces", "refusal"),
)

Function = Callable[[Any], Any]

_amount = whole_number(0, MAX_LIMIT)


class Tier(Form):
    """Other numbers for some clients. One that is left out is the policy's own."""

    example = '{"limit": 1000}'

    limit: Field[int | None, int | None] = Field(_amount, "The tier's limit.", default=None)
    burst: Field[int | None, int | None] = Field(_amount, "The tier's burst.", default=None)
    weight: Field[int | None, int | None] = Field(
        whole_number(1, 1000), "For fair-share: its shares, where others have one.", default=None
    )


class Policy(Form):
    """One limit: which requests it covers, whom it counts, and how many it admits."""

    example = '{"name": "api", "limit": 100, "window": "1m"}'

    name: Field[str, str] = Field(values.name, "Names the counters. Unique, ignoring case.")
    limit: Field[int | keywords.LimitFunction | None, int | Function] = Field(
        or_function(_amount), "How much a key may spend in a window. 0 refuses all.", default=None
    )
    window: Field[Duration | None, float] = Field(
        duration, 'Seconds, or text such as "15m".', default=None
    )
    path: Field[Words, tuple[PathPattern, ...]] = Field(
        list_of(patterns.path, may_be_empty=False),
        "Path prefixes to cover. {name} is one segment, and * is any text within one.",
        default=(),
    )
    methods: Field[Words, tuple[str, ...]] = Field(
        list_of(http.method, may_be_empty=False), "Methods to cover. GET covers HEAD.", default=()
    )
    host: Field[Words, tuple[str, ...]] = Field(
        list_of(patterns.host, may_be_empty=False), "Hosts to cover. * is any text.", default=()
    )
    key: Field[keywords.KeyParts | keywords.KeyFunction, tuple[Source, ...] | Function] = Field(
        or_function(list_of(http.key_part, may_be_empty=False)),
        "What tells clients apart. A list combines several parts.",
        default=(Source("ip"),),
    )
    algorithm: Field[Algorithm | None, Algorithm] = Field(
        one_of(*get_args(Algorithm)), "How usage is counted.", default="fixed-window"
    )
    burst: Field[int | None, int] = Field(
        _amount, "What a rested client may borrow on top of the limit.", default=0
    )
    cost: Field[keywords.Cost, int | str | Function] = Field(
        or_function(cost_up_to(MAX_LIMIT)),
        'The charge for one request, or "tokens" for those that a language model reports.',
        default=1,
    )
    cost_header: Field[str | None, str | None] = Field(
        http.header_name, "A response header whose value settles the true cost.", default=None
    )
    count: Field[keywords.Statuses, tuple[range, ...]] = Field(
        list_of(http.statuses, may_be_empty=False),
        'The statuses that count, such as [401, "5xx"]. Others are refunded.',
        default=(),
    )
    ban: Field[Duration | None, float | None] = Field(
        duration, "How long a refusal locks the key out.", default=None
    )
    tiers: Field[Mapping[str, Mapping[str, int] | Tier] | None, Mapping[str, Tier]] = Field(
        by_name(Kind(Tier.read, Tier.schema()), '{"pro": {"limit": 1000}}'),
        "Another limit and burst for each tier, on the same counter.",
        default={},
    )
    tier: Field[keywords.TierFunction | None, Function | None] = Field(
        values.function, "Names a request's tier.", default=None
    )
    mode: Field[Mode | None, Mode] = Field(
        one_of(*get_args(Mode)),
        "A shadow policy counts what it would refuse, and refuses nothing.",
        default="enforce",
    )
    when: Field[Section, Tests] = Field(
        conditions.tests, "Applies only if every source matches one of its values.", default={}
    )
    unless: Field[Section, Tests] = Field(
        conditions.tests, "Does not apply if any source matches one of its values.", default={}
    )
    replaces: Field[Words, tuple[str, ...]] = Field(
        list_of(values.name), "The policies that do not apply where this one does.", default=()
    )
    refusal: Field[Section | Refusal, Refusal | None] = Field(
        Kind(Refusal.read, Refusal.schema()), "The response when this refuses.", default=None
    )
    max_wait: Field[Duration | None, float | None] = Field(
        duration,
        "A request that would pass within this time is held.",
        default=None,
    )
    calendar: Field[str | tzinfo | None, str | None] = Field(
        zone_name, "The time zone whose minutes, days or months are the windows.", default=None
    )
    description: Field[str | None, str | None] = Field(
        values.note, "A note for people. It has no effect.", default=None
    )
    prices: Field[Section, Mapping[str, Price]] = Field(
        by_model, "What a token costs, by the first pattern that its model matches.", default={}
    )
    anchor: Field[keywords.Anchor | keywords.AnchorFunction, datetime | Function | None] = Field(
        or_function(local_time), "The time from which a calendar's periods count.", default=None
    )

    @property
    def key_sources(self) -> tuple[Source, ...]:
        """The parts of the key. A function has none."""
        return self.key if isinstance(self.key, tuple) else ()

    @property
    def manual(self) -> bool:
        return Source("manual") in self.key_sources

    @property
    def is_fair_share(self) -> bool:
        return self.algorithm == "fair-share"

    @classmethod
    def schema(cls) -> Schema:
        is_fair_share = {"properties": {"algorithm": {"const": "fair-share"}}}
        condition = {"if": is_fair_share | {"required": ["algorithm"]}}
        return super().schema() | condition | {"else": {"required": ["limit", "window"]}}

    def needs(self, name: str, given: Mapping[str, Any]) -> bool:
        return name in ("limit", "window") and spelled(given.get("algorithm")) != "fairshare"

    @property
    def months(self) -> int:
        """How many make a calendar's period, if any do. With no anchor, "30d" is a month too."""
        is_months = isinstance(self.window, Months) or self.anchor is None
        return int(self.window // MONTH_S) if is_months else 0

    @property
    def period(self) -> str:
        """A calendar's period in words, such as "month in UTC"."""
        if self.anchor is None:
            return f"{UNITS[int(self.window)]} in {self.calendar}"
        length = f"{self.months} mo" if self.months else str(Rate(0, self.window))[2:]
        anchor = "a function" if callable(self.anchor) else self.anchor.isoformat()
        return f"{length} from {anchor} in {self.calendar}"

    def numbers(self, tier: Tier | None, limit: int | None = None) -> tuple[int, int]:
        """The limit and the burst for a tier. Until a function has given the limit, that is 1."""
        if self.is_fair_share:  # In place of a rate, a key has a weight.
            return (tier and tier.weight) or 1, 0
        if limit is None and tier is not None:
            limit = tier.limit
        if limit is None:
            limit = 1 if callable(self.limit) else self.limit
        burst = self.burst if tier is None or tier.burst is None else tier.burst
        return limit, burst if limit else 0

    def sources(self) -> list[tuple[str, Source]]:
        """What this policy reads from a request, and the field that says so."""
        fields = {"key": self.key_sources, "when": self.when, "unless": self.unless}
        return [(field, source) for field, sources in fields.items() for source in sources or ()]

    def body_fields(self) -> list[str]:
        """The fields for which a request's body must be read."""
        fields = {field for field, source in self.sources() if source.kind == "body"}
        return sorted(fields) + ["cost"] * (self.cost == TOKENS)

    def cross_check(self, faults: Faults) -> None:
        if self.cost == TOKENS:
            self._refuse(faults, ("cost_header",), "the response's usage settles the cost")
            if self.manual or self.algorithm == "concurrency":
                faults.add("cost", "tokens are counted for requests, by a window or a bucket")
        elif self.cost is not None and self.prices:
            faults.add("prices", 'these are for tokens; add "cost": "tokens"')
        if self.manual:
            matching = ("path", "methods", "host", "when", "unless", "replaces")
            self._refuse(faults, matching, 'a "manual" key matches no request')
        if self.limit == 0 and not self.tiers:
            self._refuse(faults, ("burst",), "a limit of 0 refuses all")
        self._check_parameters(faults)
        if self.is_fair_share:
            return self._check_fair_share(faults)
        if any(tier.weight for tier in (self.tiers or {}).values()):
            faults.add("tiers", 'only "fair-share" has weights; give the tier a "limit"')
        if self.algorithm == "concurrency":
            self._refuse(faults, ("count", "cost_header"), "a concurrency slot is always released")
        if self.calendar:
            self._check_calendar(faults)
        elif self.anchor and not any(fault.place == "calendar" for fault in faults):
            faults.add("anchor", 'this needs a time zone; add one, such as "calendar": "UTC"')
        if None in (self.limit, self.window, self.burst, self.tiers) or callable(self.limit):
            return
        numbers = [self.numbers(tier) for tier in (None, *self.tiers.values())]
        if any(burst * self.window > _LONGEST_REPAYMENT_S * limit for limit, burst in numbers):
            faults.add("burst", "this burst takes over a century to repay; lower it")
        largest = max(limit + burst for limit, burst in numbers)
        if isinstance(self.cost, int) and self.cost > largest > 0:
            faults.add("cost", f"{self.cost} can never pass; write at most {largest}")

    def _check_fair_share(self, faults: Faults) -> None:
        for name, field in self.fields.items():
            if name not in _FAIR_SHARE_FIELDS and getattr(self, name) not in (None, field.default):
                faults.add(name, 'this has no effect under "fair-share"; remove it')
        if self.limit == 0 or callable(self.limit):
            faults.add("limit", "write the most requests in flight, from 1, or leave this out")
        if self.manual:
            faults.add("key", '"fair-share" applies to requests; write a key such as "ip"')
        if any((tier.limit, tier.burst) != (None, None) for tier in (self.tiers or {}).values()):
            faults.add("tiers", 'a tier of "fair-share" has only a weight; write {"weight": 4}')

    def _check_calendar(self, faults: Faults) -> None:
        if self.algorithm not in (None, "fixed-window"):
            faults.add("calendar", "only a fixed window follows one; remove the algorithm")
        if self.anchor or any(fault.place == "anchor" for fault in faults):
            if self.window and self.window % 60:
                faults.add("window", "an anchor's periods are whole minutes; round this")
        elif self.window is not None and self.window not in UNITS:
            units = ", ".join(f'"1 {unit}"' for unit in UNITS.values())
            problem = f"a calendar has no period of {self.window:.9g} s"
            faults.add("window", f"{problem}; write one of {units}, or add an anchor")
        if self.burst or any(tier.burst for tier in (self.tiers or {}).values()):
            faults.add("burst", "each calendar period starts afresh; add this to the limit")

    def _check_parameters(self, faults: Faults) -> None:
        for field, (kind, name) in self.sources() if self.path is not None else ():
            if kind == "param" and not (self.path and all(name in p.parameters for p in self.path)):
                example = shown(f"/orgs/{{{name}}}")
                faults.add(field, f"param:{name} must be in each of the paths, as in {example}")

    def _refuse(self, faults: Faults, names: tuple[str, ...], reason: str) -> None:
        for name in names:
            if getattr(self, name):
                faults.add(name, f"this has no effect, as {reason}; remove it")

    def __hash__(self) -> int:
        return hash(self.name)
