"""One request's way through all of its limits, and its completion.

The first adapter that a request meets opens its context, and it alone completes that. A limit
further in only adds its reservation.
"""

import sys
from typing import TYPE_CHECKING, Any, Final

from limitgate._core.charges import Verdict, is_stricter
from limitgate._core.decision import RateLimited, latest_refusal, refusal_count
from limitgate._core.logs import Notice
from limitgate._engine.fair_share.backend import Claim
from limitgate._engine.limits import checked_cost
from limitgate._engine.reservation import Reservation
from limitgate._engine.serving import CONTEXT as CONTEXT
from limitgate._http import openai
from limitgate._http.headers import Lines, RateHeaders, Style, find
from limitgate._http.responses import lacking, refusal_lines

if TYPE_CHECKING:
    from limitgate._stores.base import Later

#: An ASGI scope or a WSGI environ: a `dict`, or a subclass of it.
Raw = Any

#: In place of a status, for a request that ends with no response to go by.
NO_RESPONSE: Final = 0
_NO_RESPONSE: Final = NO_RESPONSE
_CONTEXT: Final = CONTEXT

_FILE_HANDOFFS: Final = frozenset(("http.response.pathsend", "http.response.zerocopysend"))
_PLAIN_WORDING: Final = RateHeaders(["x-ratelimit"], exposed=False)

_log_bad_cost = Notice(
    "A response's %s header is not a whole number, so the estimate stands.", every_s=60
)


class Context:
    def __init__(self, style: Style) -> None:
        self._style = style
        #: The guard of the last middleware that the request has passed.
        self.guard: Any = None
        #: The guards of the route limits that it has met.
        self.routes: tuple[Any, ...] = ()
        self.reservations: tuple[Reservation, ...] = ()
        #: That of the latest guard, even if it is undecided or refused.
        self.latest: Reservation | None = None
        #: Its claims under fair-share policies, from before they are made.
        self.claims: tuple[Claim, ...] = ()
        #: The strictest verdict that the limits gave.
        self.verdict: Verdict | None = None
        #: The verdict by which the latest guard has turned the request away.
        self.refusal: Verdict | None = None
        #: Whether the response is the app's, which may have caught a refusal.
        self.app_answers = False
        self._refusals_before = refusal_count[0]
        #: Whether the response's status or headers can change a charge.
        self.heeds_response = False
        self.holds_slots = False
        #: Whether limits may still join. A scope that is served again gets a new context.
        self.is_open = True
        #: Whether the response is a refusal of ours, which has its own figures.
        self.is_refused = False
        #: Whether the framework may overrule a refusal, and calls `refuse` if it does not.
        self.defers_refusal = False
        self._is_preflight = False
        #: How much of a declared body has yet to go out. An adapter sets this if slots are held.
        self.unsent = -1

    def join(self, reservation: Reservation, rate_headers: RateHeaders, is_preflight: bool) -> None:
        """Add a decided reservation. If it refuses the request, the earlier ones are refunded."""
        if reservation.verdict.refuses():
            self.refusal = reservation.verdict
            return None if self.defers_refusal else self.refuse(reservation.verdict)
        if self.verdict is None or is_stricter(reservation.verdict, self.verdict):
            self.verdict = reservation.verdict
        earlier = self.reservations
        self.reservations = (*earlier, reservation) if earlier else (reservation,)
        reservation.wording = rate_headers
        if reservation.match.holds_slots:
            self.holds_slots = True
        if reservation.match.heeds_response or is_preflight:
            self.heeds_response = True
            self._is_preflight = is_preflight

    def add_claims(self, claims: list[Claim]) -> None:
        """Equal middlewares in one stack are one limit, under which a request takes one slot."""
        for claim in claims:
            if not self.claims or claim.backend not in [each.backend for each in self.claims]:
                self.claims += (claim,)
                if claim.limit and not claim.is_shadow:
                    self.holds_slots = True

    def refuse(self, refusal: Verdict) -> None:
        self.is_refused = True
        self.refusal = self.verdict = refusal
        for earlier in self.reservations:
            for index, limit in enumerate(earlier.match.limits):
                if not limit.policy.count:  # Those go by the response's status.
                    earlier.correct(index, 0)

    def adopt(self, reservation: Reservation, raw: Raw) -> None:
        """Add a reservation that the app has made, and that the store has admitted."""
        self.join(reservation, self._wording(), self._is_preflight)
        if self.holds_slots:
            without_file_handoff(raw)

    def first_guard(self) -> Any:
        """The guard whose settings word the response, if any."""
        return self.guard or (self.routes[0] if self.routes else None)

    def _wording(self) -> RateHeaders:
        guard = self.first_guard()
        return _PLAIN_WORDING if guard is None else guard.responder.rate_headers

    def complete(self, status: int, lines: Lines, has_ended: bool) -> Lines:
        """Correct the charges by a response, and give its headers with the figures added.

        This does no I/O. The adapter then settles, before the client can see the response and ask
        again. For a response that is yet to end, it calls `end` later.
        """
        if self.heeds_response and status != _NO_RESPONSE:
            self._correct(status, lines)
        for claim in self.claims:
            claim.report(status, has_ended)
        if self.holds_slots and has_ended:
            self._release()
        if status == _NO_RESPONSE:
            return lines
        self.is_open = False
        if status >= 400 and self.app_answers and (caught := self._caught(status)) is not None:
            ours = refusal_lines(self._wording(), caught, self._style)
            return lines + lacking(ours, lines, self._style)
        for reservation in self.reservations:
            if not self.is_refused and not reservation.verdict.rule.shadow:
                wording: RateHeaders = reservation.wording
                lines = wording.added_to(lines, reservation.verdict, self._style)
                if wording.has_openai:
                    verdicts = reservation.verdicts
                    lines = openai.added_to(lines, verdicts, self._style, wording.is_exposed)
        return lines

    def _caught(self, status: int) -> Verdict | None:
        """The refusal that an app's own error response stands for, if any."""
        if self.refusal is not None or status != 429:
            return self.refusal
        if isinstance(raised := sys.exception(), RateLimited):  # It may be from another thread.
            return raised.verdict
        number, verdict = latest_refusal.get((0, None))
        return verdict if number > self._refusals_before else None

    def count_down(self, length: int) -> None:
        """Free the slots just before the last of the body goes out."""
        self.unsent -= length
        if self.unsent == 0:
            self.end(NO_RESPONSE)

    def end(self, status: int) -> None:
        """`complete` for a request that is over, and has no headers left to send."""
        if status != _NO_RESPONSE or self.holds_slots or self.claims:
            self.complete(status, [], True)

    def settle(self) -> None:
        """Send the corrections so far to their stores, and wait for them."""
        for reservation in self.reservations:
            if reservation.unsettled is not None:
                reservation.settle()

    def start_settling(self) -> "tuple[Later, ...]":
        """`settle` without blocking. All are sent before any is awaited, in case of a cancel."""
        settling: tuple[Later, ...] = ()
        for reservation in self.reservations:
            if reservation.unsettled is not None:
                later = reservation.start_settling()
                settling += () if later is None else (later,)
        return settling

    def _correct(self, status: int, lines: Lines) -> None:
        is_free = self._is_preflight and find(lines, "access-control-allow-methods") is not None
        for reservation in self.reservations:
            if is_free:
                reservation.refund()
            for index, limit in enumerate(reservation.match.limits):
                header = limit.policy.cost_header
                if not limit.counts(status):
                    reservation.correct(index, 0)
                elif header and (value := find(lines, header)) is not None:
                    try:
                        reservation.correct(index, checked_cost(float(value)))
                    except ValueError:
                        _log_bad_cost(header)

    def _release(self) -> None:
        """The figures stay those of a request that still has its slot."""
        for reservation in self.reservations:
            shown = reservation.verdict
            reservation.release()
            reservation.verdict = shown


def open_context(raw: Raw, style: Style) -> Context:
    """A new context, for the request that this thread or task is about to serve."""
    context = raw[_CONTEXT] = Context(style)
    context.app_answers = True
    return context


def open_context_in(raw: Raw) -> Context | None:
    if not isinstance(raw, dict):
        raise TypeError(f"a scope or an environ must be a dict, not {type(raw).__name__}")
    context: Context | None = dict.get(raw, _CONTEXT)
    return context if context is not None and context.is_open else None


def without_file_handoff(scope: Raw) -> None:
    """For a request that holds a slot. A server that is handed a file never reports its end."""
    if not _FILE_HANDOFFS.isdisjoint(offered := scope.get("extensions") or {}):
        scope["extensions"] = {name: offered[name] for name in offered.keys() - _FILE_HANDOFFS}
