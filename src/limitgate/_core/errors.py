"""The faults that limitgate raises."""

from collections.abc import Iterable
from typing import Any, NamedTuple


class Fault(NamedTuple):
    """One mistake in what a user wrote: its place, then its value and the remedy."""

    place: str
    problem: str

    def __str__(self) -> str:
        return f"{self.place}: {self.problem}" if self.place else self.problem

    def inside(self, outer: str) -> "Fault":
        """The same fault, as seen from the container at `outer`."""
        dot = "." if self.place and not self.place.startswith("[") else ""
        return Fault(outer + dot + self.place, self.problem)


class PolicyError(ValueError):
    """Policies or settings are invalid. `faults` holds every mistake that was found."""

    def __init__(self, faults: str | Iterable[Fault]) -> None:
        self.faults = [Fault("", faults)] if isinstance(faults, str) else list(faults)
        super().__init__(self.faults)

    def __str__(self) -> str:
        return "\n".join(map(str, self.faults))


class HandledError(Exception):
    """What an adapter answers with a response.

    A framework picks the handler of the nearest class, so the app's own come before ours for this.
    """

    #: What the access log calls it.
    reason = "request"


class StoreUnavailable(HandledError):
    """The store cannot be opened, or it failed while `on_store_error` is "deny"."""

    reason = "store"


class BadRequest(HandledError):
    """A request cannot be counted. The message goes to the client, and holds no key's value."""


class BadValue(BadRequest, ValueError):
    """A key or a cost often comes from what a client sent, so a bad one is answered with 400."""


class BodyRefused(BadRequest):
    """A body that a policy needs cannot be read, and gets this status."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class BodyNeeded(HandledError):
    """A policy needs the body of this request. An adapter that can reads it, and asks again."""

    def __init__(self, request: object) -> None:
        super().__init__()
        self.request: Any = request


class ClientLeft(BadRequest):
    """The client has gone while its request waited, so the answer reaches nobody."""

    def __init__(self) -> None:
        super().__init__("the connection was closed while the request waited for its turn")


class Denied(HandledError):
    """The client is on the deny list."""

    reason = "deny"
