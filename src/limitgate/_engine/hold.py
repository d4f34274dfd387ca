"""A charge that is made first and corrected later."""

from collections.abc import Mapping
from types import TracebackType
from typing import TYPE_CHECKING, Self

from limitgate._core.decision import Decision, RateLimited
from limitgate._core.results import decision_of
from limitgate._engine.reservation import Reservation
from limitgate._engine.serving import CONTEXT, Served
from limitgate._engine.steps import Steps, run_async, run_blocking
from limitgate._engine.terms import Amounts
from limitgate._engine.waiting import Waiter

if TYPE_CHECKING:
    from limitgate._stores.base import Later


class Hold:
    """What `Limiter.reserve` gives. Entering it charges, or raises `RateLimited`.

    The first `settle` or `refund` counts; with neither, the charge stands. Leaving the block
    releases concurrency slots, however the block ends, unless the hold is for a request: then
    the end of the response does.
    """

    #: The decision that admitted this hold.
    decision: Decision = None  # type: ignore[assignment]  # So that a mock's spec has it.

    def __init__(
        self, reservation: Reservation, waiter: Waiter | None, raw: Mapping[str, Served] | None
    ) -> None:
        self._waiter = waiter
        #: The scope or the environ of the request that this is for.
        self._raw = raw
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
        if (steps := self._decide()) is not None:
            run_blocking(steps)
        return self._admitted()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._leave()
        self._reservation.settle()

    async def __aenter__(self) -> Self:
        self._is_async = True
        if (steps := self._decide()) is not None:
            await run_async(steps)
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
        if self._raw is not None and self._raw[CONTEXT].is_open:
            self._raw[CONTEXT].adopt(self._reservation, self._raw)
        else:  # Once the response has begun, the block is part of its body and ends with it.
            self._raw = None
        return self

    def _leave(self) -> None:
        if self._raw is None:
            self._reservation.release()

    def _send(self) -> None:
        if self._is_async or self._raw is not None:
            self._settling = self._reservation.send() or self._settling
        else:
            self._reservation.settle()

    async def _asend(self) -> None:
        """Corrections land in the order in which they were sent, so the last one tells for all."""
        settling, self._settling = self._reservation.start_settling() or self._settling, None
        if settling is not None:
            await settling

    def _decide(self) -> Steps | None:
        if self._reservation.is_decided:
            raise RuntimeError("a hold is entered once; call reserve() again")
        return self._reservation.decide() if self._waiter is None else self._waiter.decide()

    def _entered(self) -> Reservation:
        if not self._reservation.is_decided:
            raise RuntimeError("nothing is charged yet; write `with limiter.reserve(...) as hold:`")
        return self._reservation
