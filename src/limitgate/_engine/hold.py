# cython: nonecheck=True
"""A charge that is made first and corrected later."""

from types import TracebackType
from typing import TYPE_CHECKING, Self

from limitgate._core.decision import Decision, RateLimited, decision_of
from limitgate._engine.reservation import Reservation
from limitgate._engine.serving import Served
from limitgate._engine.terms import Amounts
from limitgate._engine.waiting import Turn

if TYPE_CHECKING:
    from limitgate._stores.base import Later


class Hold:
    """What `Limiter.reserve` gives. Entering it charges, or raises `RateLimited`.

    The first `settle` or `refund` counts; with neither, the charge stands. Leaving the block
    releases concurrency slots, however the block ends, unless the hold is for a request: then
    the end of the response does.
    """

    __slots__ = (
        "_context",
        "_is_async",
        "_reservation",
        "_settling",
        "_turn",
        "decision",
    )

    #: The decision that admitted this hold.
    decision: Decision

    def __init__(self, reservation: Reservation, turn: Turn | None, context: Served | None) -> None:
        self._turn = turn
        self._context = context
        self._reservation = reservation
        self._is_async = False
        self._settling: Later | None = None

    def settle(self, cost: Amounts) -> None:
        """Replace the estimate with the true cost, which may be higher, or a dict by policy.

        After an estimate by policy, one number is for the policies that the estimate named.
        """
        self._entered().spend(cost)
        self._send()

    def refund(self) -> None:
        """Take the whole charge back."""
        self._entered().refund()
        self._send()

    async def asettle(self, cost: Amounts) -> None:
        """`settle`, and wait until the store has it."""
        self._entered().spend(cost)
        await self._asend()

    async def arefund(self) -> None:
        """`refund`, and wait until the store has it."""
        self._entered().refund()
        await self._asend()

    def __enter__(self) -> Self:
        reservation = self._fresh()
        reservation.decide() if self._turn is None else self._turn.take()
        return self._admitted()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._leave()
        self._reservation.settle()

    async def __aenter__(self) -> Self:
        self._is_async = True
        reservation = self._fresh()
        if self._turn is not None:
            await self._turn.atake()
        elif (later := reservation.start()) is not None:
            await reservation.finish(later)
        return self._admitted()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._leave()
        await self._asend()

    def _admitted(self) -> Self:
        verdict = self._reservation.verdict
        self.decision = decision_of(verdict)
        if verdict.refuses():
            raise RateLimited(self.decision, verdict)
        if self._context is not None and self._context.is_open:
            self._context.adopt(self._reservation)
        else:  # Once the response has begun, the block is part of its body and ends with it.
            self._context = None
        return self

    def _leave(self) -> None:
        if self._context is None:
            self._reservation.release()

    def _send(self) -> None:
        if self._is_async or self._context is not None:
            self._settling = self._reservation.send() or self._settling
        else:
            self._reservation.settle()

    async def _asend(self) -> None:
        """Corrections land in the order in which they were sent, so the last one tells for all."""
        settling, self._settling = self._reservation.start_settling() or self._settling, None
        if settling is not None:
            await settling

    def _fresh(self) -> Reservation:
        if self._reservation.is_decided:
            raise RuntimeError("a hold is entered once; call reserve() again")
        return self._reservation

    def _entered(self) -> Reservation:
        if not self._reservation.is_decided:
            raise RuntimeError("nothing is charged yet; write `with limiter.reserve(...) as hold:`")
        return self._reservation
