"""Work that may have to wait, written once for threads and for event loops.

Such work is a generator that does no waiting itself. It yields each thing that it must wait for,
and a driver waits in its own way. A driver that is interrupted closes the generator, so cleanup
belongs in `finally`, and must not yield.
"""

from collections.abc import Awaitable, Callable, Generator
from typing import TYPE_CHECKING, Protocol

from limitgate._core import loops
from limitgate._core.charges import Charge, Verdict
from limitgate._stores.base import Store
from limitgate._stores.remote import DECIDE

if TYPE_CHECKING:
    from limitgate._stores.base import Later


class Wait(Protocol):
    def block(self) -> None:
        """Wait on a thread or a greenlet."""

    def start(self) -> Awaitable[object] | None:
        """Begin on an event loop. Gives what to await, if anything."""


Steps = Generator[Wait, None, None]
#: Steps that end with a verdict for each charge.
Asking = Generator[Wait, None, list[Verdict]]


def run_blocking(steps: Steps) -> None:
    try:
        for wait in steps:
            wait.block()
    finally:
        steps.close()


async def run_async(steps: Steps) -> None:
    try:
        for wait in steps:
            if (later := wait.start()) is not None:
                await later
    finally:
        steps.close()


def call(
    store: Store,
    operation: int,
    charges: list[Charge],
    if_abandoned: "Callable[[Later], None] | None" = None,
) -> Asking:
    """One of a store's operations. If its caller is cancelled, `if_abandoned` gets the answer."""
    if operation == DECIDE and (verdicts := store.recall(charges)) is not None:
        return verdicts
    wait = _StoreCall(store, operation, charges, if_abandoned is not None)
    try:
        yield wait
    except GeneratorExit:
        if wait.later is not None and if_abandoned is not None:
            wait.later.add_done_callback(if_abandoned)
        raise
    return wait.verdicts if wait.later is None else wait.later.result()


class _StoreCall:
    def __init__(self, store: Store, operation: int, charges: list[Charge], shielded: bool) -> None:
        self._store = store
        self._operation = operation
        self._charges = charges
        self._is_shielded = shielded
        self.later: Later | None = None

    def block(self) -> None:
        self.verdicts = self._store.run(self._operation, self._charges)

    def start(self) -> Awaitable[object] | None:
        if self._store.batcher is None:
            self.block()
            return None
        self.later = later = self._store.batcher.start(self._operation, self._charges)
        return loops.shielded(later) if self._is_shielded else later
