"""A limiter as the doors use it: it decides on requests, and builds the refusals."""

import functools
from collections.abc import Awaitable, Callable
from logging import INFO
from typing import Any, Final

from limitgate._core import loops, native
from limitgate._core.charges import Charge, Verdict
from limitgate._core.decision import Decision, RateLimited, decision_of
from limitgate._core.errors import BadRequest, ClientLeft, Denied, StoreUnavailable
from limitgate._core.request import Pending, Request, ask, request_of
from limitgate._core.view import RequestView
from limitgate._engine.limiter import Limiter
from limitgate._engine.limits import Limit, Match
from limitgate._engine.plan import Overrides, Plan
from limitgate._engine.reservation import Reservation
from limitgate._engine.waiting import Turn
from limitgate._http import departure
from limitgate._http.context import CONTEXT, Context, Raw
from limitgate._http.headers import Style
from limitgate._http.refusal_log import is_logged, log_denial, log_refusal
from limitgate._http.responses import Reply, Responder

#: What deciding can raise, in a door or in a handler, and `Guard.reply` answers.
ANSWERABLE: Final = (RateLimited, BadRequest, Denied, StoreUnavailable)

OnLimited = Callable[[Request, Decision], Any]
#: Why a request is answered without its app: a refusal, or one of `ANSWERABLE`.
Cause = Verdict | Exception


class Guard:
    def __init__(
        self,
        limiter: Limiter,
        door: str,
        skip: Callable[[Request], Any] | None = None,
        tier: Callable[[Request], Any] | None = None,
        on_limited: OnLimited | None = None,
        is_short_form: bool = False,
    ) -> None:
        """`door` names the kind of server, which tells whom the responses of `on_limited` suit."""
        self.limiter = limiter
        self.engine = limiter._engine
        self._door = door
        self._skip = skip
        self._overrides = Overrides(tier_function=tier)
        self._on_limited = on_limited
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

        Raises one of `ANSWERABLE`, or `Pending` for an async function.
        """
        context.guard, plan = self, self.plan()
        match = plan.match(request)
        if not match.limits or (self._skip is not None and ask(self._skip, request)):
            return None
        charges = plan.charges(match, request, self._overrides)
        if context.reservations:
            match, charges = self._not_yet_charged(match, charges, context)
        return Reservation(self.engine.store, match, charges, None) if charges else None

    def _not_yet_charged(
        self, match: Match, charges: list[Charge], context: Context
    ) -> tuple[Match, list[Charge]]:
        """Equal middlewares in one stack are one limit, which charges a request once."""
        made = []
        for earlier in context.reservations:
            if earlier.store.place is self.engine.store.place:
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
        if verdict is decided.verdict and verdict.refuses():
            self._plan.note_refusal(request, decided.charges, verdict)

    def admit(
        self, request: RequestView, context: Context, overrides: Overrides | None = None
    ) -> None:
        """Reserve, decide and join, waiting for the store."""
        context.refusal = None
        reservation = self.reserve(request, context, overrides)
        if reservation is None:
            return
        if context.reservations:  # A route's cost may have replaced an earlier charge.
            context.settle()
        if reservation.match.waits:
            self._wait_for_turn(request, reservation)
        else:
            reservation.decide()
        self.join(request, context, reservation)

    def _wait_for_turn(self, request: RequestView, reservation: Reservation) -> None:
        has_left = functools.partial(departure.has_left, request)
        if not Turn(reservation, self.engine.clock).take(has_left):
            raise ClientLeft

    def start(
        self,
        request: RequestView,
        context: Context,
        overrides: Overrides | None = None,
        door: Any = None,
    ) -> Awaitable[None] | None:
        """`admit` without blocking. Gives what to await, if anything.

        A `door` has a `sleep(raw, seconds)` that raises `ClientLeft`.
        """
        context.refusal = None
        try:
            reservation = self.reserve(request, context, overrides)
        except Pending as pending:
            return self._start_again(pending, request, context, overrides, door)
        if reservation is None:
            return None
        settling = context.start_settling() if context.reservations else ()
        if settling or reservation.store.batcher is not None or reservation.match.waits:
            return self._finish(settling, request, context, reservation, door)
        reservation.decide()
        self.join(request, context, reservation)
        return None

    async def _start_again(
        self,
        pending: Pending,
        request: RequestView,
        context: Context,
        overrides: Overrides | None,
        door: Any,
    ) -> None:
        await pending.resolve()
        if (rest := self.start(request, context, overrides, door)) is not None:
            await rest

    async def _finish(
        self,
        settling: Any,
        request: RequestView,
        context: Context,
        reservation: Reservation,
        door: Any,
    ) -> None:
        for each in settling:
            await each
        if reservation.match.waits:
            sleep = loops.sleep if door is None else functools.partial(door.sleep, request.raw)
            await Turn(reservation, self.engine.clock).atake(sleep)
        elif (later := reservation.start()) is not None:
            await reservation.finish(later)
        self.join(request, context, reservation)

    def reply(self, request: RequestView, cause: Cause, style: Style, is_own: bool) -> Reply:
        """`is_own` is false for a cause from further in, whose policy the reply always names."""
        responder = self._own_responder if is_own else self.responder
        if isinstance(cause, RateLimited):
            cause = cause.verdict
        if not isinstance(cause, Verdict):
            if isinstance(cause, Denied):
                self.engine.store.count_denial()
                log_denial()
            return responder.fault(request, cause, style)
        self._plan.clients.explain_refusal(request)
        return responder.refusal(request, cause, style)

    def custom_response(self, request: RequestView, cause: Cause, reply: Reply, door: str) -> Any:
        """What `on_limited` sends in place of `reply`, or `None`."""
        if self._on_limited is None or door != self._door or reply.status < 400:
            return None
        if not isinstance(cause, Verdict | RateLimited):
            return None
        request.client = self._plan.clients.identify(request)
        verdict: Any = cause.verdict if isinstance(cause, RateLimited) else cause
        return self._on_limited(request_of(request), decision_of(verdict))

    def leaves_to_app(self, cause: Cause, reply: Reply) -> bool:
        """Whether the app's handler for 429 may word this, as no `refusal` has been written."""
        if not isinstance(cause, RateLimited) or reply.status != 429:
            return False
        if self.responder.rate_headers.has_openai:  # That dialect has a refusal of its own.
            return False
        return cause.verdict.rule.refusal is None and self._plan.settings.refusal is None

    def _take_up(self, plan: Plan) -> None:
        self.responder = Responder(plan.settings, as_text=False)
        self._own_responder = Responder(plan.settings, as_text=self._is_short_form)
        self._plan = plan


def _terms_of(limit: Limit, charge: Charge) -> tuple[object, ...]:
    return charge.rule.label, charge.key, charge.cost, charge.rule.size, limit.policy


def guard_to_answer(raw: Raw, cause: Cause) -> Guard:
    """The guard whose settings word the answer to a request. Notes if that answer is a refusal."""
    context: Context | None = dict.get(raw, CONTEXT)
    if context is None:
        return default_guard()
    if isinstance(cause, RateLimited) and cause.verdict is not context.verdict:
        log_refusal(cause.verdict)  # It comes from `reserve`, and no guard has seen it.
    context.is_refused = not isinstance(cause, Exception) or isinstance(cause, RateLimited)
    guard: Guard = context.guard or (context.routes[0] if context.routes else default_guard())
    return guard


@functools.cache
def default_guard() -> Guard:
    """One with no policies and the default settings."""
    return Guard(Limiter([], store="memory://", capacity=1), "")
