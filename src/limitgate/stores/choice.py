"""Which store a limiter gets, and so with whom it shares its counters."""

import importlib.util
import os
import time
from collections.abc import Callable

from limitgate.errors import Fault, PolicyError
from limitgate.logs import Notice
from limitgate.policy.schema import DEFAULT_CAPACITY, Settings, store_url
from limitgate.stores import siblings
from limitgate.stores.base import Clock, Store
from limitgate.stores.local import LocalStore, Sharing

CAN_SHARE = importlib.util.find_spec("fcntl") is not None

#: Set by the pytest plugin and by Django's test runner. Parallel test workers look like siblings.
in_test_run = False

_log_no_sharing = Notice(
    "This system has no lock that processes can share, so each process counts on its own. "
    "With more than one worker, use a Redis store."
)
_log_capacity = Notice(
    "capacity is %d, but running processes hold a table of %d; it changes once all have stopped.",
    every_s=60,
)


def chosen_url(in_code: bool, settings: Settings, has_clock: bool) -> str | None:
    """The store's URL, or `None` for the default sharing."""
    if in_code:
        return settings.store
    if has_clock:
        return "memory://"
    if from_environment := os.environ.get("LIMITGATE_STORE"):
        try:
            return store_url.read(from_environment)
        except PolicyError as error:
            raise PolicyError([Fault("LIMITGATE_STORE", str(error))]) from None
    return settings.store or ("memory://" if in_test_run else None)


def open_store(
    url: str | None, settings: Settings, path: str | None, clock: Callable[[], float] | None
) -> Store:
    """The store at `url`, for a limiter that is made in code or from the file at `path`."""
    capacity = settings.capacity or DEFAULT_CAPACITY
    scheme, _, name = (url or "").partition("://")
    sharing: Sharing | None
    if scheme == "memory" or (scheme.startswith("redis") and (in_test_run or clock)):
        sharing = None
    elif not CAN_SHARE:
        _log_no_sharing()
        sharing = None
    elif scheme == "shm":
        sharing = Sharing(f"name {name}", lasting=True)
    elif path is not None:
        sharing = Sharing(f"file {path}", lasting=True)
    else:
        sharing = Sharing(f"server {capacity} {siblings.server_identity()}", lasting=False)
    clock_ns: Clock = time.time_ns if clock is None else lambda: round(clock() * 1e6) * 1000
    local = LocalStore(sharing, capacity, settings.store_timeout, clock_ns)
    if settings.capacity not in (None, local.table.capacity):
        _log_capacity(capacity, local.table.capacity)
    return local
