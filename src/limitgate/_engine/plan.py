"""Settings compiled for use: from a request, or a key in code, to the charges that it incurs."""

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, Final

from limitgate._config.quoting import shown, suggestion, text_of
from limitgate._config.schema import Settings
from limitgate._core.callbacks import ask
from limitgate._core.charges import Charge
from limitgate._core.errors import BadRequest, Denied, PolicyError
from limitgate._core.logs import Notice
from limitgate._core.native import monotonic
from limitgate._core.view import RequestView
from limitgate._engine.fair_share.backend import Claim
from limitgate._engine.limits import Limit, Match
from limitgate._engine.modes import mode_of
from limitgate._engine.terms import Vocabulary
from limitgate._request.clients import Clients
from limitgate._request.encoding import is_missing, keyless
from limitgate._request.keys import KeySource
from limitgate._request.lists import Lists
from limitgate._request.matching import Matcher
from limitgate._request.networks import UNLISTED
from limitgate._request.trees import Exceptions

Names = str | Iterable[str] | None


UNLIMITED: Final = Match(())
_MOST_SELECTIONS: Final = 1000


class Overrides:
    """What an adapter says of a request in place of its policies. `None` leaves it to them."""

    def __init__(
        self,
        key: object = None,
        cost: object = None,
        tier: object = None,
        source: KeySource | None = None,
        tier_function: Callable[[Any], Any] | None = None,
        limit: object = None,
        anchor: object = None,
    ) -> None:
        #: The key's value, which is "" for a request that lacks it.
        self.key = key
        self.cost = cost
        self.tier = tier
        self.limit = limit
        self.anchor = anchor
        #: Where to read the key.
        self.source = source
        #: Names the tier, for the policies that have no such function of their own.
        self.tier_function = tier_function


class Publication:
    """Tells whether a plan may be out of date. This is asked on every request."""

    def __init__(self) -> None:
        #: One word, in memory that the users of a policy file share.
        self.version = memoryview(bytearray(8)).cast("q")
        #: When to make sure that it is still shared.
        self.check_at = 0.0

    def may_differ_from(self, version: int) -> bool:
        published, now = self.version[0], monotonic()
        return published != version or now > self.check_at


class Plan:
    """One version of a limiter's settings. A reload makes a new plan and changes none."""

    def __init__(
        self,
        settings: Settings,
        scope: str,
        *,
        version: int = 1,
        applies_all: bool = False,
        clients: Clients | None = None,
    ) -> None:
        """`scope` separates this limiter's counters from others in the same store."""
        self.settings = settings
        self.version = version
        self.mode = mode_of(settings)
        self.clients = clients or Clients(settings)
        #: One for each policy. `limits` count in the store, and `shares` are the others.
        self.all_limits = []
        self._vocabulary = Vocabulary(settings)
        for position, policy in enumerate(settings.policies):
            if self.mode != "enforce":
                policy = policy.changed(mode="shadow")
            label = "\n".join((scope, settings.namespace, policy.name.casefold(), policy.algorithm))
            self.all_limits.append(
                Limit(policy, position, label, self.clients, settings.refusal, self._vocabulary)
            )
        every = Match(self.all_limits)
        self.limits, self.shares = every.limits, every.shares
        self._by_name = {limit.policy.name.casefold(): limit for limit in self.limits}
        self._retired: dict[str, Limit] = {}
        self._log_retired = Notice(
            "A reload removed the policy %s, which code still applies. It stays in force here, "
            "and a new process will not find it: put it back.",
            every_s=60,
        )
        #: By the `policy=` argument that selects them.
        self._named: dict[Any, Match] = {each.policy.name: Match([each]) for each in self.limits}
        has_default = (applies_all and self.limits) or len(self.limits) == 1
        #: What a call that names no policy applies.
        self._default = Match(self.limits) if has_default else None
        self._allow = Lists([settings.allow], self.clients) if settings.allow else None
        self._deny = Lists([settings.deny], self.clients) if settings.deny else None
        self._tier_names = list(settings.tiers)
        self._tier_members = Lists(list(settings.tiers.values()), self.clients)
        self._exemptions = Exceptions(settings.exempt) if settings.exempt else None
        #: Whether `allows` or `exempts` has any list to look at.
        self._has_exceptions = bool(settings.allow or settings.deny or settings.exempt)
        limits = self.all_limits
        self._matcher = Matcher(
            settings.policies,
            [limit.conditions for limit in limits],
            lambda positions: Match([limits[n] for n in positions]),
        )

    def succeed(self, earlier: "Plan") -> None:
        """Take over from the plan before a reload, so that no name in the app's code fails."""
        self._retired = earlier._retired | earlier._by_name
        self._vocabulary.policies |= self._retired.keys()
        earlier._vocabulary.policies = self._vocabulary.policies
        if self._default is None and earlier._default is not None:
            name = earlier._default.limits[0].policy.name.casefold()
            self._default = Match([self._by_name.get(name) or self._retired[name]])

    def select(self, names: Names, key: object = None) -> Match:
        """The limits that code asks for by name, or by a dict of keys."""
        if isinstance(key, dict):
            if names is not None:
                raise PolicyError("a dict of keys names the policies; leave policy= out")
            return self._called(key)
        if names is None and self._default is not None:
            return self._default
        match = self._named.get(names) if isinstance(names, str) else None
        return self._called(names) if match is None else match

    def _called(self, names: Names) -> Match:
        known = self._by_name
        wanted = (names,) if isinstance(names, str) else tuple(map(text_of, names or ()))
        if (match := self._named.get(wanted)) is not None:
            return match
        if not wanted:
            raise PolicyError(f"policy= must say which policy to apply; {suggestion('', known)}")
        chosen = set()
        for name in wanted:
            if (limit := known.get(folded := name.casefold())) is None:
                is_share = any(each.policy.name.casefold() == folded for each in self.shares)
                if is_share and folded not in self._retired:
                    raise PolicyError(
                        f"{shown(name)} is a fair-share policy, which has no counters, and which "
                        "only the gate or a middleware can apply"
                    )
                if (limit := self._retired.get(folded)) is None:
                    raise PolicyError(
                        f"no policy is named {shown(name)}; {suggestion(name, known)}"
                    )
                self._log_retired(shown(name))
            chosen.add(limit)
        match = Match(sorted(chosen, key=attrgetter("position")))
        if chosen.issubset(self.limits) and len(self._named) < len(known) + _MOST_SELECTIONS:
            self._named[wanted] = match
        return match

    def match(self, request: RequestView) -> Match:
        """The limits on a request. Also finds its client."""
        request.client = self.clients.identify(request)
        if self._has_exceptions and (self.allows(request) or self.exempts(request)):
            return UNLIMITED
        match: Match = self._matcher.match(request)
        return match

    def allows(self, request: RequestView) -> bool:
        """Whether a request's client is on the allow list. Raises `Denied`, which wins."""
        if self._deny is not None and self._deny.may_include(request):
            raise Denied
        return self._allow is not None and self._allow.first_sure(request) != UNLISTED

    def denials_of(self, key: str) -> list[str]:
        """The sources under which the deny list has a plain key."""
        return self._deny.sources_listing(self.clients.parse(key), key) if self._deny else []

    def exempts(self, request: RequestView) -> bool:
        return self._exemptions is not None and self._exemptions.cover(request)

    def why_not(self, limit: Limit, request: RequestView) -> list[str]:
        """Why a limit is not among those that `match` has found for a request."""
        reasons = [each.why_not for each in limit.conditions if not each.holds(request)]
        replacers = self._matcher.replacers(limit.position, request)
        return reasons or [f"{self.all_limits[each].rule.name} replaces it" for each in replacers]

    def charges(self, match: Match, request: RequestView, overrides: Overrides) -> list[Charge]:
        """What a request incurs under each limit. Every adapter comes here."""
        charges = []
        for limit in match.limits:
            charges.append(self._charge(limit, request, overrides))
        return charges

    def claims(self, match: Match, request: RequestView, overrides: Overrides) -> list[Claim]:
        """`charges`, for the fair-share policies."""
        claims = []
        for limit in match.shares:
            if limit.fair_share is not None:
                claims.append(limit.fair_share.claim(self._charge(limit, request, overrides)))
        return claims

    def _charge(self, limit: Limit, request: RequestView, overrides: Overrides) -> Charge:
        tier, cost, number = overrides.tier, overrides.cost, overrides.limit
        anchor = overrides.anchor
        try:
            if tier is None and limit.tiers:
                tier = self._tier_of(request, limit.policy.tier or overrides.tier_function)
            if cost is None and limit.cost_function is not None:
                cost = ask(limit.cost_function, request)
            if limit.limit_function is not None:
                number = _number_for(request, limit, tier, number)
            if anchor is None and limit.anchor_function is not None:
                anchor = ask(limit.anchor_function, request)
            return limit.charge(_key_of(request, limit, overrides), cost, tier, number, anchor)
        except BadRequest:
            if limit.rule.shadow:  # A policy that refuses nothing does not refuse a bad key either.
                return Charge(limit.rule, keyless(request.client), 1)
            raise

    def _tier_of(self, request: RequestView, function: Callable[[Any], Any] | None) -> object:
        """A function's tier comes before the settings'."""
        if function is not None and (tier := ask(function, request)) is not None:
            return tier
        rank = self._tier_members.first_sure(request)
        return None if rank == UNLISTED else self._tier_names[rank]


def _number_for(request: RequestView, limit: Limit, tier: object, given: object) -> object:
    """For a policy whose limit is a function. An adapter's number comes before a tier's."""
    if limit.share(given) is not None:
        return given
    return None if limit.has_limit_for(tier) else ask(limit.limit_function, request)


def _with_blanks(keys: dict[str, object]) -> dict[str, object]:
    """A key of `None` is one that the request lacks. A policy that is left out reads its own."""
    return {name: "" if key is None else key for name, key in keys.items()}


def _key_of(request: RequestView, limit: Limit, overrides: Overrides) -> bytes:
    given = overrides.key
    if given is not None and isinstance(given, dict):
        given = limit.share(_with_blanks(given))
    if given is None:
        key = (limit.key if overrides.source is None else overrides.source).read(request)
    else:
        key = None if is_missing(given) else limit.key.given(request, given)
    if limit.key_watch is not None and overrides.source is None:
        limit.key_watch.note(key is not None, 10)
    return keyless(request.client) if key is None else key
