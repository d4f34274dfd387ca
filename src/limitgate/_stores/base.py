"""What every store does: it counts, and has `stats` and `keys` for those who only look."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Protocol

from limitgate._config.schema import Settings
from limitgate._core.charges import Charge, Correction, Rule, Verdict
from limitgate._stores.remote import DECIDE, PEEK, SETTLE

if TYPE_CHECKING:
    from asyncio import Future

    #: An answer that is on its way. The work goes on whether or not anyone waits for it.
    Later = Future[list[Verdict]]

#: Gives Unix time in nanoseconds.
Clock = Callable[[], int]


class Stats(Protocol):
    """What this host's users of a store have met."""

    def totals(self) -> dict[str, int]:
        """By the names of `Snapshot`'s fields."""

    def is_up(self) -> bool: ...

    def outcomes(self, rules: list[Rule]) -> list[dict[str, int]]:
        """How often each rule has had each outcome."""

    def count(self, event: str) -> None:
        """Add one to "denials", "unreported" or "missing_values"."""


class Keys(Protocol):
    """Finding counters without their keys, which may be secrets."""

    def alias(self, charge: Charge) -> bytes:
        """A key that leads to this charge's counter, and does not hold the plain one."""

    def aliases(self, rules: list[Rule]) -> Iterator[tuple[Rule, bytes]]:
        """Among these is the alias of each live counter and ban. This walks the whole store."""


class Batcher(Protocol):
    def start(self, operation: int, charges: Sequence[Charge]) -> "Later":
        """`Store.run` for an event loop, which must not wait for a network."""


class Store:
    """Each way of counting is one atomic step over several counters."""

    #: `None` for a store that never waits for a network.
    batcher: Batcher | None
    #: The same object for stores that have the same counters and statistics.
    identity: object

    @property
    def stats(self) -> Stats:
        raise NotImplementedError

    @property
    def keys(self) -> Keys:
        raise NotImplementedError

    def run(self, operation: int, charges: Sequence[Charge]) -> list[Verdict]:
        """Do one of the operations in `remote.py`."""
        raise NotImplementedError

    async def arun(self, operation: int, charges: Sequence[Charge]) -> list[Verdict]:
        if self.batcher is None:
            return self.run(operation, charges)
        return await self.batcher.start(operation, charges)

    def decide(self, charges: list[Charge]) -> list[Verdict]:
        """Charge every counter, or none if an enforced rule refuses. Gives a verdict for each."""
        return self.run(DECIDE, charges)

    def peek(self, charges: list[Charge]) -> list[Verdict]:
        """Judge each charge, and change nothing."""
        return self.run(PEEK, charges)

    def settle(self, corrections: list[Correction]) -> list[Verdict]:
        """Correct earlier charges. Gives the new figures of those that were corrected here."""
        return self.run(SETTLE, corrections)

    def recall(self, charges: list[Charge]) -> list[Verdict] | None:
        """`decide`, for a request that a store across a network has just refused. Never waits."""
        return None

    def ends_with_server(self) -> bool:
        """Whether only the processes of this one's server share it."""
        return False

    def configure(self, settings: Settings) -> None:
        """Take up the settings that a reload may change."""

    def check(self, rules: list[Rule]) -> None:
        """Raise `StoreUnavailable` for a lasting fault, such as a wrong password."""

    def resume(self, rules: list[Rule]) -> None:
        """Send what other processes counted under these rules in an outage."""

    def monitor(self, rules: list[Rule]) -> None:
        """From now on, keep `Stats.is_up` accurate even while no request comes."""
