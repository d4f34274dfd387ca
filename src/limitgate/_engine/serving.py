"""The way from a framework's request to what its adapter has reserved for it."""

from collections.abc import Mapping
from typing import Any, Final, Protocol

from limitgate._engine.engine import Engine
from limitgate._engine.reservation import Reservation

#: Where an ASGI scope or a WSGI environ holds its request's context. Error reports print that, so
#: its `repr` must show no key.
CONTEXT: Final = "limitgate.context"


class Served(Protocol):
    """A request's context, as far as a limiter needs it."""

    reservations: tuple[Reservation, ...]
    is_open: bool

    def adopt(self, reservation: Reservation, raw: Any) -> None:
        """Put its figures in the response, and release its slots when that has ended."""


def raw_of(request: Any) -> Mapping[str, Served]:
    """The scope or the environ that holds the context of any framework's request."""
    for name in ("scope", "environ", "META", "raw"):
        raw = getattr(request, name, request)
        if isinstance(raw, Mapping) and CONTEXT in raw:
            return raw
    raise RuntimeError(
        f"limitgate does not see this {type(request).__name__}'s response. Pass the request "
        "itself, and put its route under limitgate's middleware or a route limit"
    )


def settle(request: object, engine: Engine, labels: set[str], true_costs: object) -> None:
    """Correct what a request was charged under the policies with these labels."""
    for reservation in raw_of(request)[CONTEXT].reservations:
        is_ours = any(charge.rule.label in labels for charge in reservation.charges)
        if is_ours and reservation.store is engine.store:
            reservation.spend(true_costs, labels)
            reservation.send()
