"""The one way from a request to its charges, which the middlewares and the gate all take."""

from collections.abc import Iterator, MutableMapping
from typing import Any, AnyStr, Generic

from limitgate.algorithms import WAIT, Verdict
from limitgate.decision import RateLimited
from limitgate.errors import PolicyError, StoreUnavailable
from limitgate.headers import RateHeaders, Style
from limitgate.limiter import Limiter
from limitgate.plan import Plan
from limitgate.policy import unnamed
from limitgate.policy.schema import Function
from limitgate.request.view import Request
from limitgate.responses import Reply, Responder
from limitgate.shortcuts import Shortcuts
from limitgate.stores.operations import decide, decide_one
from limitgate.ticket import TICKET, Ticket

#: Marks a request that a limit further in has refused. Those further out add no figures to that.
ANSWERED = "limitgate.answered"
#: What a handler's own use of a limiter can raise, and a door answers.
RAISED = (RateLimited, StoreUnavailable)

_DEEPEST_STACK = 100


class Door(Generic[AnyStr]):
    def __init__(
        self,
        limiter: Limiter,
        style: Style[AnyStr],
        *,
        skip: Function | None = None,
        tier: Function | None = None,
        plain_text: bool = False,
    ) -> None:
        self.limiter = limiter
        self._store = limiter.store
        self._style: Style[AnyStr] = style
        self._skip = skip
        self._tier = tier
        self._plain_text = plain_text
        self._reloads = limiter.file is not None
        self._take_up(limiter.plan())

    @classmethod
    def around(
        cls,
        app: object,
        style: Style[AnyStr],
        limiter: Limiter | None,
        skip: Function | None,
        tier: Function | None,
        options: dict[str, Any],
    ) -> "Door[AnyStr]":
        """The door of a middleware, in the policy form or the short form."""
        if limiter is None:
            fields, settings = unnamed.split_options(options)
            limiter = Limiter([unnamed.short_form(fields)], _made_for=_routes_of(app), **settings)
            return cls(limiter, style, skip=skip, tier=tier, plain_text=True)
        if not isinstance(limiter, Limiter):
            raise PolicyError(f"limiter: this is a {type(limiter).__name__}; pass a Limiter")
        if options:
            raise PolicyError(
                f"{', '.join(options)} cannot be given beside limiter=; "
                "put it in the limiter or in one of its policies"
            )
        return cls(limiter, style, skip=skip, tier=tier)

    def admit_plain(
        self, raw: MutableMapping[str, Any], peer: str | None, method: str, path: str
    ) -> Verdict | None:
        """Decide from peer, method and path, if nothing else matters; otherwise give `None`.

        This way builds neither a `Request` nor a `Ticket`.
        """
        if self._reloads and self.limiter.plan() is not self.plan:
            return None
        if (known := self._shortcuts) is None:
            return None
        try:
            limit = known.limits[(method, path) if known.heeds_path else method]
        except LookupError:
            return None
        if limit is None or (key := known.keys[peer]) is None or TICKET in raw:
            return None
        charge = limit.rule, key, 1, None
        verdict = self._store.run(decide_one, charge)
        raw[TICKET] = self._store, limit, charge, verdict
        return verdict

    def admit(self, request: Request, may_wait: bool = True) -> Ticket | None:
        """Decide on a request; `None` if it is not counted.

        Without `may_wait`, a remote store's ticket comes back undecided, for `Ticket.adecide`.
        Raises one of `FAULTS`, or `Pending` for an async callable.
        """
        plan = self.plan
        if self._reloads and (plan := self.limiter.plan()) is not self.plan:
            self._take_up(plan)
        match = plan.match(request)
        if not match.limits or (self._skip is not None and request.ask(self._skip)):
            return None
        store = self._store
        decides = may_wait or not store.remote
        if (limit := match.plain) is not None and decides:
            read_key = limit.read_key
            charge = limit.rule, read_key(request), 1, None
            verdict = store.run(decide_one, charge)
            return Ticket(store, match, [charge], [verdict], verdict, verdict, verdict[WAIT] > 0)
        ticket = Ticket(store, match, plan.charges(match, request, self._tier), [])
        if decides:
            ticket.decided(store.run(decide, ticket.charges))
        return ticket

    def refusal(self, request: Request, verdict: Verdict) -> Reply[AnyStr]:
        self.plan.clients.explain_refusal(request)
        return self.responder.refusal(request, verdict)

    def identified(self, request: Request) -> Request:
        """A request that did not come through `admit`, made ready for a user's callable."""
        request.client = self.plan.clients.identify(request)
        return request

    def _take_up(self, plan: Plan) -> None:
        self.responder: Responder[AnyStr] = Responder(
            plan.settings, self._style, plain_text=self._plain_text
        )
        self.rate_headers: RateHeaders[AnyStr] = self.responder.rate_headers
        direct = self._skip is None and not self._store.remote
        self._shortcuts = Shortcuts(plan) if direct and Shortcuts.suit(plan) else None
        self.plan = plan


def layers(app: object) -> Iterator[Any]:
    """An app and the apps inside it, by the attributes that middleware commonly uses."""
    for _ in range(_DEEPEST_STACK):
        yield (app := getattr(app, "__self__", app))
        if (app := getattr(app, "app", None)) is None:
            return


def _routes_of(app: object) -> str:
    """Tells mounted apps apart: Starlette builds their middleware in the order of first use."""
    routes = next((layer.routes for layer in layers(app) if hasattr(layer, "routes")), None)
    paths = [getattr(route, "path", "") for route in routes] if isinstance(routes, list) else []
    return " ".join(sorted(map(str, paths)))
