"""Running a remote store's steps on a thread, or on a greenlet once gevent has patched `select`."""

import select
import threading
from collections.abc import Callable
from typing import Final

from limitgate._stores.remote import Result, Steps, Wait

# `select` cannot take a descriptor above 1,023, but Windows has nothing else.
_HAS_POLL: Final = hasattr(select, "poll")


def run_blocking(steps: Steps[Result]) -> Result:
    try:
        while True:
            block(next(steps))
    except StopIteration as end:
        result: Result = end.value
        return result
    except BaseException:
        steps.close()
        raise


def block(wait: Wait) -> None:
    if _HAS_POLL:
        if wait.poller is None:
            poller = select.poll()
            poller.register(wait.on, select.POLLOUT if wait.to_write else select.POLLIN)
            wait.poller = poller
        wait.poller.poll(int(wait.timeout_s * 1000) + 1)
    elif wait.to_write:
        select.select([], [wait.on], [], wait.timeout_s)
    else:
        select.select([wait.on], [], [], wait.timeout_s)


def in_background(name: str, work: Callable[[], object], daemon: bool = True) -> bool:
    """Start a thread. Fails while the interpreter shuts down, or has no threads to spare."""
    try:
        threading.Thread(target=work, name=f"limitgate-{name}", daemon=daemon).start()
    except RuntimeError:
        return False
    return True
