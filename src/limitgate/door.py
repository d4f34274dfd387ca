"""The one way from a request to its charges, which the middlewares and the gate all take."""

from collections.abc import Iterator
from typing import Any, AnyStr, Generic

from limitgate.algorithms import Verdict
from limitgate.decision import RateLimited
from limitgate.errors import PolicyError, StoreUnavailable
from limitgate.headers import Style
from limitgate.limiter import Limiter
from limitgate.plan import Plan
from limitgate.policy import unnamed
from limitgate.policy.schema import Function
from limitgate.request.view import Request
from limitgate.responses import Reply, Responder
from limitgate.ticket import Ticket, tickets_in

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
        self._style: Style[AnyStr] = style
        self._skip = skip
        self._tier = tier
        self._plain_text = plain_text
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

    def ticket(self, request: Request) -> Ticket | None:
        """The charges for a request, yet to be decided; `None` if it is not counted.

        Raises `BadRequest` or `Denied`, and `Pending` for an async callable.
        """
        plan = self.limiter.plan()
        if plan is not self._plan:
            self._take_up(plan)
        match = plan.match(request)
        if not match.limits or (self._skip is not None and request.ask(self._skip)):
            return None
        return Ticket(self.limiter.store, match, plan.charges(match, request, self._tier), [])

    def refusal(self, request: Request, verdict: Verdict) -> Reply[AnyStr]:
        self._plan.clients.explain_refusal(request)
        return self.responder.refusal(request, verdict)

    def after_raise(self, request: Request) -> Request:
        """Prepare to answer for a handler. The refusal's figures are the only ones to show."""
        for ticket in tickets_in(request.raw):
            ticket.shown = None
        request.client = self._plan.clients.identify(request)
        return request

    def _take_up(self, plan: Plan) -> None:
        self.responder: Responder[AnyStr] = Responder(
            plan.settings, self._style, plain_text=self._plain_text
        )
        self._plan = plan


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
