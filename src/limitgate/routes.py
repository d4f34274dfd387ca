"""A limit on one route: what the FastAPI, Flask and Django layers share."""

import functools
import inspect
import threading
from collections.abc import MutableMapping
from typing import Any, AnyStr, NoReturn

from limitgate.algorithms import RULE
from limitgate.decision import RateLimited, decision_of
from limitgate.door import Door, enclosing_door
from limitgate.errors import PolicyError
from limitgate.headers import TEXT, Style
from limitgate.limiter import Limiter
from limitgate.logs import Notice
from limitgate.plan import Match, Names, checked_cost
from limitgate.policy import unnamed
from limitgate.policy.schema import Policy, Settings
from limitgate.request import keys
from limitgate.request.view import Pending, Request
from limitgate.stores.operations import Charge
from limitgate.ticket import Ticket, everything, tickets_in

Raw = MutableMapping[str, Any]
#: A route limit's key, cost and tier for one request; `FROM_POLICY` where it has none of its own.
Terms = tuple[Any, Any, Any]

FROM_POLICY: Any = object()
ROUTE_DOOR = "limitgate.route_door"


class RouteLimit:
    """Takes a rate string, or `limiter` and `policy`. Under a middleware, it inherits from that."""

    def __init__(
        self,
        rate: str | None,
        limiter: Limiter | None,
        policy: Names,
        terms: Terms,
        options: dict[str, Any],
    ) -> None:
        self._rate, self._policy, self._options = rate, policy, options
        if limiter is None:
            if not isinstance(rate, str) or policy is not None:
                raise PolicyError(
                    'give a rate, as in rate_limit("5/minute"), or limiter= and policy='
                )
            fields, settings = unnamed.split_options(options)
            Settings.read({**settings, "policies": unnamed.from_rates(rate, fields)})
        elif rate is not None or options:
            given = ", ".join(options) or "a rate"
            raise PolicyError(f"{given} cannot be given beside limiter=; put it in the policy")
        else:
            limiter.plan().select(policy)
        self._door = limiter and Door(limiter, TEXT)
        self._is_bare = not options and all(term is None for term in terms)
        key, cost, tier = terms
        self._read_key = None
        if isinstance(key, str | list | tuple):
            self._read_key, key = keys.reader(Policy("route", 1, 1, key=key).key), None
        if isinstance(cost, int | float | str):
            checked_cost(cost)
        #: Each is a value, a function of the framework's request, or `FROM_POLICY`.
        self.terms: Terms = (_taking_request(key), _taking_request(cost), _taking_request(tier))
        self.has_callables = any(map(callable, self.terms))
        self._by_route: dict[str, Door[str]] = {}
        self._plain: dict[str, tuple[Door[str], Match]] = {}
        self._log_failure = Notice(
            "A route limit's %s function failed with %s, so the request was counted as one without "
            "it. If it needs a login, apply the limit after the login check.",
            every_s=60,
        )
        self._binding = threading.Lock()

    def terms_for(self, request: object) -> Terms:
        """The terms for a framework's request. Those of async functions are yet to be awaited."""
        if not self.has_callables:
            return self.terms
        key, cost, tier = self.terms
        cost = cost(request) if callable(cost) else cost
        return self._lenient("key", key, request), cost, self._lenient("tier", tier, request)

    def _lenient(self, name: str, term: Any, request: object) -> Any:
        """A key or tier that a request lacks, such as the user before any login, is missing."""
        try:
            return term(request) if callable(term) else term
        except (AttributeError, LookupError) as error:
            self._log_failure(name, type(error).__name__)
            return None

    def ticket(self, route: str, request: Request, raw: Raw, terms: Terms) -> Ticket | None:
        """The charges for a request, yet to be decided; `None` if it is not counted."""
        door = enclosing_door(raw)
        own = self._door or self._by_route.get(route) or self._bind(route, raw, door)
        plan = own.limiter.plan()
        outer = plan if door is None else door.limiter.plan()
        request.client = (plan if plan.settings.trusted_proxies else outer).clients.identify(
            request
        )
        raw.setdefault(ROUTE_DOOR, door or own)
        if (plan.has_lists and plan.spares(request)) or (outer.has_lists and outer.spares(request)):
            return None
        match, (key, cost, tier) = plan.select(self._policy), terms
        charges: list[Charge] = []
        for limit in match.limits:
            rule, amount = limit.rule, limit.plain_cost
            if amount is None:
                rule, amount = plan.terms(limit, request, None)
            if tier is not FROM_POLICY and tier is not None:
                rule = limit.rule_for(tier)
            if key is FROM_POLICY:
                data = (self._read_key or limit.read_key)(request)
            elif keys.is_missing(key):
                data = keys.stand_in(request.client)
            elif limit.policy.manual:
                request.given_key = keys.encode(key)
                data = limit.read_key(request)
            else:
                data = limit.encode_key(key)
            if cost is not FROM_POLICY and cost is not None:
                amount = checked_cost(cost)
            charges.append((rule, data, amount, None))
        return Ticket(own.limiter.store, match, charges, [])

    def admit(self, route: str, request: Request, raw: Raw, terms: Terms) -> Ticket | None:
        """Charge a request. On a refusal, refund its earlier charges and raise `RateLimited`."""
        if (ticket := self.ticket(route, request, raw, terms)) is not None:
            verdict = ticket.decide()
            if ticket.refused:
                for earlier in tickets_in(raw):
                    earlier.settle(everything)
                raise RateLimited(decision_of(verdict), verdict)
        return ticket

    async def aadmit(self, route: str, request: Request, raw: Raw, terms: Terms) -> Ticket | None:
        try:
            ticket = self.ticket(route, request, raw, terms)
        except Pending as pending:
            await pending.resolve()
            return await self.aadmit(route, request, raw, terms)
        if ticket is not None:
            await ticket.adecide()
            if ticket.refused:
                await arefuse(ticket, raw)
        return ticket

    def decide_plain(self, route: str, raw: Raw, peer: str | None) -> Ticket | None:
        """A decided ticket, refused or not, if only the peer matters; otherwise `None`."""
        if (plain := self._plain.get(route)) is None:
            return None
        own, match = plain
        door = raw[ROUTE_DOOR] = enclosing_door(raw) or own
        if door.shortcuts is None or (key := door.shortcuts.key_of(peer)) is False:
            return None
        ticket = Ticket(own.limiter.store, match, [(match.limits[0].rule, key, 1, None)], [])
        ticket.decide()
        return ticket

    def _bind(self, route: str, raw: Raw, door: Door[Any] | None) -> Door[str]:
        """Make a rate string's limiter, now that its route and its middleware are known."""
        assert self._rate is not None
        # Equal rates on one route, as by address and by user, are told apart by their order.
        names = {verdict[RULE].name for each in tickets_in(raw) for verdict in each.verdicts}
        name, nth = route, 1
        while any(each.name in names for each in unnamed.from_rates(self._rate, {}, name)):
            name = f"{route} #{(nth := nth + 1)}"
        options = (door.limiter.inheritance() if door else {}) | self._options
        with self._binding:
            if route not in self._by_route:
                own = self._by_route[route] = Door(
                    Limiter(self._rate, _made_for=name, **options), TEXT
                )
                match = own.plan.select(None)
                if self._is_bare and match.plain and own.shortcuts:
                    self._plain[route] = own, match
        return self._by_route[route]


async def arefuse(ticket: Ticket, raw: Raw) -> NoReturn:
    for earlier in tickets_in(raw):
        await earlier.asettle(everything)
    raise RateLimited(decision_of(ticket.strictest), ticket.strictest)


def door_for(raw: Raw, style: Style[AnyStr]) -> Door[AnyStr]:
    """The door that words a route limit's figures and refusals, by its middleware's settings."""
    source = raw.get(ROUTE_DOOR) or enclosing_door(raw) or _without_policies()
    return source.for_routes(style)


@functools.cache
def _without_policies() -> Door[str]:
    return Door(Limiter([], store="memory://", capacity=1), TEXT)


def _taking_request(term: Any) -> Any:
    """Lets a function take no argument, as one that reads Flask's globals does."""
    if term is None:
        return FROM_POLICY
    if inspect.isfunction(term) and not inspect.signature(term).parameters:
        return lambda request: term()
    return term
