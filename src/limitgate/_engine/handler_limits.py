"""The limits that a server's handlers have made, in whichever worker.

Metrics add up the limits of one name. A worker that has yet to run a handler would leave that
handler's limit out, and so report less than its siblings. The server's lifeline lists them all.
"""

import contextlib
import functools

from limitgate._core.errors import StoreUnavailable
from limitgate._stores import choice

_TOPIC = "limit"
# Handlers may make limits of ever new rates or namespaces.
_MOST_BYTES = 1 << 20


@functools.lru_cache(10_000)
def note(name: str, label: str) -> None:
    if not choice.CAN_SHARE or choice.is_test_run():
        return
    from limitgate._stores.shm.lifeline import lifeline

    with contextlib.suppress(StoreUnavailable):  # The limit may count elsewhere.
        lifeline().note(_TOPIC, name, label, most_bytes=_MOST_BYTES)


def noted() -> list[list[str]]:
    """The name and the label of each."""
    if not choice.CAN_SHARE:
        return []
    from limitgate._stores.shm.lifeline import notes

    return list(notes(_TOPIC))
