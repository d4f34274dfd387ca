"""A route limit's guard on one route."""

from collections.abc import Sequence
from typing import Any

from limitgate._core.charges import Charge, Rule
from limitgate._core.decision import Decision, RateLimited
from limitgate._core.errors import BadRequest
from limitgate._core.results import decision_of
from limitgate._core.view import RequestView
from limitgate._engine.limiter import Limiter
from limitgate._engine.limits import Match
from limitgate._engine.plan import Names, Overrides
from limitgate._engine.reservation import Reservation
from limitgate._engine.steps import Steps
from limitgate._http.context import Context
from limitgate._http.guard import Guard
from limitgate._http.overrides import Terms, Values
from limitgate._request.keys import source_of


class RouteGuard(Guard):
    """Applies policies by name, and follows the clients and lists of the middleware further out."""

    def __init__(
        self, limiter: Limiter, policy: Names, terms: Terms, route: str, name: str, rates: set[Any]
    ) -> None:
        """`name` is the route, with a number if a limit of one of these `rates` precedes it."""
        super().__init__(limiter, "")
        self.terms, self.route, self.name, self.rates = terms, route, name, rates
        self._policy = policy
        plan = self.plan()
        #: Those of its policies, unless they are in a limiter of the user's.
        self.names = [each.policy.name for each in plan.limits] if rates else []
        self._conditions = plan.limits[0].conditions if self.names else []
        self._source = source_of(terms.key_parts, plan.clients) if terms.key_parts else None
        #: Whether the limit finds its own key, so that `None` means that a request lacks it.
        self._has_key = terms.has_key
        #: The values that `_overrides` holds, which are those of a limit with no functions.
        self._fixed: Values = None
        self._overrides = self._overridden_by(terms.fixed)
        self._fixed = terms.fixed

    def check(
        self, request: RequestView, context: Context, values: Values, exchange: object
    ) -> Steps | None:
        """`steps` for a request with these values. Call `conclude` once they are done."""
        context.refusal = None
        if values is None:
            return None
        return self.steps(request, context, self._overridden_by(values), exchange)

    def conclude(self, context: Context) -> Decision | None:
        """Raises `RateLimited`, or gives the request's strictest decision so far."""
        if context.refusal is not None:
            raise RateLimited(decision_of(context.refusal), context.refusal)
        return None if context.verdict is None else decision_of(context.verdict)

    def _overridden_by(self, values: Sequence[Any]) -> Overrides:
        if values is self._fixed:
            return self._overrides
        key, cost, tier, limit, anchor = values
        key = "" if key is None and self._has_key else key
        return Overrides(key, cost, tier, self._source, None, limit, anchor)

    def reserve(
        self, request: RequestView, context: Context, overrides: Overrides | None = None
    ) -> Reservation | None:
        assert overrides is not None
        plan = self.plan()
        middleware: Guard | None = context.guard
        outer = plan if middleware is None else middleware.plan()
        clients = plan.clients if plan.clients.has_proxies else outer.clients
        request.client = clients.identify(request)
        if plan.allows(request) or outer.allows(request) or plan.exempts(request):
            return None
        match = plan.select(self._policy)
        for condition in self._conditions:
            if not condition.holds(request) and not match.limits[0].policy.manual:
                return None
        if outer is not plan and outer.mode != "enforce" and plan.mode != "off":
            return self._in_mode_of(context.guard, match, request, overrides)
        charges = plan.charges(match, request, overrides)
        for earlier in context.reservations:
            if earlier.store is self.engine.store:
                match, charges = _not_yet_charged(match, charges, earlier, overrides)
        return Reservation(self.engine.store, match, charges, overrides.cost) if charges else None

    def _in_mode_of(
        self, outer: Guard, match: Match, request: RequestView, overrides: Overrides
    ) -> Reservation | None:
        """Under a middleware that refuses nothing, neither does a limiter of the route's own."""
        try:
            charges = self._plan.charges(match, request, overrides)
        except BadRequest:
            return None
        for charge in charges:
            charge.rule = _in_shadow(charge.rule)
        counting = outer if outer.plan().mode == "off" else self
        return Reservation(counting.engine.store, match, charges, overrides.cost)

    def labels(self) -> set[str]:
        return {limit.rule.label for limit in self.plan().select(self._policy).limits}

    def refund(self, context: Context) -> None:
        """Take back what a request was charged under this guard's policies, but for its slots."""
        labels = self.labels()
        for reservation in context.reservations:
            for index, charge in enumerate(reservation.charges):
                is_ours = reservation.store is self.engine.store and charge.rule.label in labels
                if is_ours and not charge.rule.algorithm.holds_slot:
                    reservation.correct(index, 0)


def _in_shadow(rule: Rule) -> Rule:
    copy = rule.resized(rule.limit, rule.size)
    copy.shadow = True
    return copy


def _not_yet_charged(
    match: Match, charges: list[Charge], earlier: Reservation, overrides: Overrides
) -> tuple[Match, list[Charge]]:
    """A counter is charged once a request. A route's own terms replace an earlier charge."""
    made = {(charge.rule.label, charge.key): n for n, charge in enumerate(earlier.charges)}
    kept = []
    for position, charge in enumerate(charges):
        if (index := made.get((charge.rule.label, charge.key))) is not None:
            limit, first = match.limits[position], earlier.charges[index]
            is_another = limit.policy is not earlier.match.limits[index].policy  # Of one name.
            has_limit = is_another or limit.share(overrides.limit) is not None
            is_anchored = limit.share(overrides.anchor) is not None
            if limit.share(overrides.cost) is None:
                charge.cost = first.cost if charge.rule.size else charge.cost
            if charge.cost == first.cost and not (has_limit or is_anchored):
                continue
            earlier.correct(index, 0)
            if overrides.tier is None and not has_limit:
                rule = first.rule  # It has the numbers of the tier that was found further out.
                if is_anchored:
                    rule = rule.counted_by(charge.rule.algorithm, charge.rule.window_us)
                charge.rule = rule
        kept.append(position)
    if len(kept) == len(charges):
        return match, charges
    return Match([match.limits[n] for n in kept]), [charges[n] for n in kept]
