"""A store's operations, and calls on their way to Redis and back.

The Redis client's work is a generator that does no waiting itself. It yields each socket that it
must wait for, so the same steps run in a thread and on an event loop.
"""

from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, Final, TypeVar

from limitgate._core.charges import NO_BAN, Charge, Rule, Verdict

if TYPE_CHECKING:
    from socket import socket

#: The operations. `RESET` forgets a counter and its ban, and `UNBAN`, at a cost of 0, only the ban.
#: A `BAN`'s cost is its least length. `PAY` adds what a host owes from an outage.
DECIDE: Final = 0
PEEK: Final = 1
SETTLE: Final = 2
RESET: Final = 3
PAY: Final = 4
BAN: Final = 5
UNBAN: Final = 6

#: What became of an item: it surely has not run, it may have, or it has.
NOT_RUN: Final = 0
MAYBE_RAN: Final = 1
RAN: Final = 2


class Wait:
    """Go on once a socket is ready, or after `timeout_s`. To go on early does no harm."""

    def __init__(self, on: "socket", to_write: bool = False) -> None:
        self.on = on
        self.to_write = to_write
        self.timeout_s = 0.0
        #: Kept by `block` for the next time.
        self.poller: Any = None

    def at_most(self, timeout_s: float) -> "Wait":
        self.timeout_s = timeout_s if timeout_s > 0 else 0.0
        return self


Result = TypeVar("Result")
Steps = Generator[Wait, None, Result]


class Failure(Exception):
    """Why a store did not answer. The message names the server, and holds no password."""

    def __init__(self, message: str, is_setup: bool = False) -> None:
        super().__init__(message)
        #: Whether it lasts until someone corrects the URL or the server's settings.
        self.is_setup = is_setup


class Payment(Charge):
    """All that a host has come to owe to one window of a counter. Its cost is the certain part.

    Redis keeps a receipt of what it has applied, and applies only the rest, so a payment may be
    sent any number of times. Calls whose replies were lost add up to `more`, or take off up to
    `less`: Redis applies as much of those as brings the window's count to `expected`.
    """

    def __init__(self, rule: Rule, cost: int, receipt: bytes, version: int, until: int) -> None:
        super().__init__(rule, b"", cost)
        #: The receipt's name, and when it may expire.
        self.receipt, self.until = receipt, until
        #: Of two payments with one receipt, the later has the higher version.
        self.version = version
        self.more = self.less = self.expected = 0
        #: The window, as a counter's stamp gives it.
        self.stamp = 0
        self.ban = NO_BAN
        #: The last reset that the host knows of. A later one cancels refunds and bans.
        self.resets = 0


def bans_of(charges: list[Charge], length_us: int) -> list[Charge]:
    return [Charge(each.rule, each.key, length_us) for each in charges]


class Item:
    """One charge on its way to a remote store and back."""

    def __init__(self, charge: Charge, digest: bytes) -> None:
        self.charge = charge
        #: The 16 bytes by which the store knows the key.
        self.digest = digest
        self.fate = NOT_RUN
        self.failure: Failure | None = None
        #: The store's figures. One that can read and not write gives them with `NOT_RUN`.
        self.verdict: Verdict | None = None
        self.ban = NO_BAN
        #: Whether the cost of a decision or a correction is now on the store's counter.
        self.is_applied = False


class Job:
    """One call of a store's method. It ends with `verdicts` or with an `error`."""

    def __init__(self, operation: int, items: list[Item]) -> None:
        self.operation = operation
        self.items = items
        #: A monotonic time before it was sent.
        self.began_s = 0.0
        #: The ledger's version at that time.
        self.sent_at = 0
        self.verdicts: list[Verdict] = []
        self.error: Exception | None = None
        #: Why the store did not do all of it, if it was asked to.
        self.failure: Failure | None = None

    def result(self) -> list[Verdict]:
        if self.error is not None:
            raise self.error
        return self.verdicts


Perform = Callable[[list[Job]], Steps[None]]
