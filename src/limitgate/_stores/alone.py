"""Where processes cannot share counters, as on Windows, a server may have only one worker."""

import atexit
import contextlib
import os
import sqlite3
import tempfile

from limitgate._core.errors import StoreUnavailable
from limitgate._core.process import process
from limitgate._stores.master import is_spawned

# A worker that is being replaced may not have ended yet.
_WAIT_S = 2.0


def require_only_worker() -> None:
    """Raises `StoreUnavailable` in a server's second worker."""
    if is_spawned():
        process.kept(_take_lock, _take_lock)


def _take_lock() -> sqlite3.Connection:
    """SQLite has the standard library's one portable lock that ends with its process."""
    path = os.path.join(tempfile.gettempdir(), f"limitgate-worker-of-{os.getppid()}")
    try:
        lock = sqlite3.connect(path, _WAIT_S, check_same_thread=False)
        lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:
        raise StoreUnavailable(
            "processes cannot share counters on this system, so a second worker would multiply "
            f"the limit ({path}: {error}). Run one worker, or set LIMITGATE_STORE to a Redis, or "
            "to memory:// to count in each process apart"
        ) from None
    atexit.register(_release, lock, path)
    return lock


def _release(lock: sqlite3.Connection, path: str) -> None:
    lock.close()
    with contextlib.suppress(OSError):
        os.unlink(path)
