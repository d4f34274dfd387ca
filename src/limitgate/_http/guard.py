"""A limiter as the adapters use it: it decides on requests, and builds the refusals."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from logging import INFO
from typing import Any

from limitgate._core import native
from limitgate._core.callbacks import Pending, ask
from limitgate._core.charges import Charge, Verdict
from limitgate._core.decision import Decision
from limitgate._core.errors import Denied
from limitgate._core.request import Request
from limitgate._core.view import RequestView
from limitgate._engine.fair_share.backend import Claim
from limitgate._engine.limiter import Limiter
from limitgate._engine.limits import Limit, Match
from limitgate._engine.plan import UNLIMITED, Overrides, Plan
from limitgate._engine.reservation import Reservation
from limitgate._engine.sleeper import DisconnectHook, Sleeper
from limitgate._engine.steps import Steps, Wait
from limitgate._engine.waiting import Waiter
from limitgate._http import backlog, departure
from limitgate._http.context import Context
from limitgate._http.headers import Style
from limitgate._http.refusal_log import is_logged, log_denial, log_refusal
from limitgate._http.responses import Reply, Responder

OnLimited = Callable[[Request, Decision], Any]
#: Why a request is answered without its app: a refusal, or a `HandledError`.
Cause = Verdict | Exception


class Guard:
    def __init__(
        self,
        limiter: Limiter,
        adapter: str,
        skip: Callable[[Request], Any] | None = None,
        tier: Callable[[Request], Any] | None = None,
        on_limited: OnLimited | None = None,
        is_short_form: bool = False,
    ) -> None:
        """`adapter` is the kind that can send the responses of `on_limited`."""
        self.limiter = limiter
        self.engine = limiter._engine
        self.adapter = adapter
        self._may_be_wsgi = adapter in ("wsgi", "django")
        self._skip = skip
        self._overrides = Overrides(tier_function=tier)
        self.on_limited = on_limited
        self._is_short_form = is_short_form
        self._take_up(self.engine.plan())

    def plan(self) -> Plan:
        plan = self.engine.plan()
        if plan is not self._plan:
            self._take_up(plan)
        return plan

    def reserve(
        self, request: RequestView, context: Context, overrides: Overrides | None = None
    ) -> Reservation | None:
        """A request's charges, yet to be decided; `None` if it is not counted.

        Raises a `HandledError`, or `Pending` for an async function.
        """
        context.guard, plan = self, self.plan()
        match = plan.match(request)
        if not (match.limits or match.shares):
            return None
        if self._skip is not None and ask(self._skip, request):
            return None
        charges = plan.charges(match, request, self._overrides)
        if match.shares:
            context.add_claims(plan.claims(match, request, self._overrides))
        if request.body is not None:
            request.body.forget()
        if context.reservations:
            match, charges = self._not_yet_charged(match, charges, context)
        return Reservation(self.engine.store, match, charges, None) if charges else None

    def _not_yet_charged(
        self, match: Match, charges: list[Charge], context: Context
    ) -> tuple[Match, list[Charge]]:
        """Equal middlewares in one stack are one limit, which charges a request once."""
        made: list[object] = []
        for earlier in context.reservations:
            if earlier.store.identity is self.engine.store.identity:
                made += map(_terms_of, earlier.match.limits, earlier.charges)
        terms = map(_terms_of, match.limits, charges)
        kept = [position for position, each in enumerate(terms) if each not in made]
        if len(kept) == len(charges):
            return match, charges
        return Match([match.limits[n] for n in kept]), [charges[n] for n in kept]

    def join(self, request: RequestView, context: Context, decided: Reservation) -> None:
        """Add a reservation to its request's context, which then has the `refusal`, if any."""
        wording: Guard = self if context.guard is None else context.guard
        context.join(decided, wording.responder.rate_headers, request.is_preflight())
        for verdict in decided.verdicts:
            if not verdict.allowed:
                self._note_refusal(request, decided, verdict)

    def _note_refusal(self, request: RequestView, decided: Reservation, verdict: Verdict) -> None:
        """For each policy that refuses, also in shadow."""
        if is_logged(INFO):
            log_refusal(verdict)
        refusals = None if self.engine.file is None else self.engine.file.refusals
        if refusals is not None:
            charge = decided.charges[decided.verdicts.index(verdict)]
            refusals.count(charge, request.client, decided.store, native.now_us())

    def steps(
        self, request: RequestView, context: Context, overrides: Overrides | None, exchange: Any
    ) -> Steps | None:
        """Reserve, decide and join. Does what needs no waiting, and gives the rest, if any.

        Afterwards the context has the `refusal`, if there is one. Both this and the rest may raise
        a `HandledError`. An `exchange` can `watch` for its client's departure.
        """
        context.refusal = None
        try:
            reservation = context.latest = self.reserve(request, context, overrides)
        except Pending as pending:
            return _then([pending], partial(self.steps, request, context, overrides, exchange))
        if reservation is None:
            return self._pass(request, context, None, exchange)
        for earlier in context.reservations:
            if earlier.unsettled is not None:  # A route's cost has replaced this charge.
                earlier.send()
        if reservation.match.waits:
            waiter = Waiter(reservation, self.engine.clock, None, watch_for(request, exchange))
            deciding: Steps | None = waiter.decide()
        else:
            deciding = reservation.decide()
        if deciding is not None:
            return _then(deciding, partial(self._pass, request, context, reservation, exchange))
        return self._pass(request, context, reservation, exchange)

    def _pass(
        self, request: RequestView, context: Context, decided: Reservation | None, exchange: Any
    ) -> Steps | None:
        """Take the fair-share slots, unless another policy has refused, and then join."""
        if context.claims and (decided is None or not decided.verdict.refuses()):
            for claim in context.claims:
                if claim.is_new() and not claim.arrive(self._waited_s(request)):
                    return self._queue(claim, request, context, decided, exchange)
        if decided is not None:
            self.join(request, context, decided)
        return None

    def _waited_s(self, request: RequestView) -> float:
        return backlog.waited_s(request, self._plan.clients) if self._may_be_wsgi else 0

    def _queue(
        self,
        claim: Claim,
        request: RequestView,
        context: Context,
        decided: Reservation | None,
        exchange: Any,
    ) -> Steps:
        """The other policies decide again after the wait, so that what passes obeys them then."""
        if decided is not None:
            decided.withdraw()
        yield from claim.wait(Sleeper(watch_for(request, exchange)))
        if (refusal := claim.refusal()) is not None:
            decided = Reservation(self.engine.store, UNLIMITED, [claim.charge], None)
            decided.take([refusal])
            context.latest = decided
        elif decided is not None:
            yield from decided.decide() or ()
        yield from self._pass(request, context, decided, exchange) or ()

    def reply(self, request: RequestView, cause: Cause, style: Style, is_own: bool) -> Reply:
        """`is_own` is false for a cause from further in, whose policy the reply always names."""
        responder = self._own_responder if is_own else self.responder
        if not isinstance(cause, Verdict):
            if isinstance(cause, Denied):
                self.engine.store.stats.count("denials")
                log_denial()
            return responder.fault(request, cause, style)
        self._plan.clients.explain_refusal(request)
        return responder.refusal(request, cause, style)

    def leaves_to_app(self, verdict: Verdict) -> bool:
        """Whether the app's handler for 429 may word a refusal, as no `refusal` is written."""
        if self.responder.rate_headers.has_openai:  # That dialect has a refusal of its own.
            return False
        return verdict.rule.refusal is None and self._plan.settings.refusal is None

    def _take_up(self, plan: Plan) -> None:
        self.responder = Responder(plan.settings, as_text=False)
        self._own_responder = Responder(plan.settings, as_text=self._is_short_form)
        self._plan = plan


def watch_for(request: RequestView, exchange: Any) -> DisconnectHook:
    """For a request's `Sleeper`. The gate and Django close its steps if the client leaves."""
    if exchange is None:
        return partial(departure.watch, request)
    return partial(exchange.watch, request.raw)


def _then(waits: Iterable[Wait], rest: Callable[[], Steps | None]) -> Steps:
    yield from waits
    yield from rest() or ()


def _terms_of(limit: Limit, charge: Charge) -> tuple[object, ...]:
    return charge.rule.label, charge.key, charge.cost, charge.rule.size, limit.policy


@cache
def default_guard() -> Guard:
    """One with no policies and the default settings."""
    return Guard(Limiter([], store="memory://", capacity=1), "")
