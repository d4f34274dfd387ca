"""Which store a limiter gets, and so with whom it shares its counters."""

import os
import time
from collections.abc import Callable
from functools import partial

from limitgate._config.schema import DEFAULT_CAPACITY, Settings
from limitgate._config.store_urls import directory_of, store_url
from limitgate._core.errors import Fault, PolicyError, StoreUnavailable
from limitgate._core.logs import Notice
from limitgate._core.process import process
from limitgate._stores import mounts
from limitgate._stores.base import Clock, Store
from limitgate._stores.shm import migrate_v1
from limitgate._stores.shm.directory import CAN_SHARE
from limitgate._stores.shm.keep_list import server_identity
from limitgate._stores.shm.store import LocalStore, Sharing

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
    return settings.store or ("memory://" if process.in_test_run else None)


def open_store(
    url: str | None, settings: Settings, path: str | None, clock: Callable[[], float] | None
) -> Store:
    """The store at `url`, for a limiter that is made in code or from the file at `path`."""
    clock_ns: Clock = time.time_ns if clock is None else lambda: round(float(clock()) * 1e6) * 1000
    if url is None or url.startswith(("memory://", "shm://", "file://")):
        if clock is None and process.in_test_run:
            clock_ns = _mockable_clock
        return _on_this_host(url, settings, path, clock_ns)
    if process.in_test_run or clock is not None:
        return _on_redis(url, settings, None, None if clock is None else clock_ns)
    connect = partial(_on_redis, url, settings, _users(path) if CAN_SHARE else None, None)
    if path is not None:
        return connect()
    # Limiters with equal settings, such as an app's route limits, share one client.
    capacity = settings.capacity or DEFAULT_CAPACITY
    return process.shared((url, capacity, settings.on_store_error, settings.store_timeout), connect)


def host_users(url: str | None, path: str | None) -> str | None:
    """Who shares what is counted on this host whatever the store is. `None` if nobody does."""
    return None if url == "memory://" or process.in_test_run or not CAN_SHARE else _users(path)


def _on_this_host(url: str | None, settings: Settings, path: str | None, clock: Clock) -> Store:
    capacity = settings.capacity or DEFAULT_CAPACITY
    private = partial(LocalStore, None, capacity, settings.store_timeout, clock)
    if url == "memory://":
        return private()
    if url is None and path is None:
        sharing = Sharing(f"{_users(path)} {capacity}", lasting=False)
    elif url is None:
        sharing = Sharing(_users(path), lasting=True, former=migrate_v1.identities_of(str(path)))
    elif url.startswith("shm://"):
        sharing = Sharing(url, lasting=True, former=(url,))
    else:
        sharing = Sharing(directory_of(url), lasting=True, is_on_disk=True)
    if CAN_SHARE:
        store = LocalStore(sharing, capacity, settings.store_timeout, clock)
    elif sharing.is_on_disk:
        raise StoreUnavailable("this system has no file:// store; use a Redis")
    else:
        if not process.in_test_run:
            from limitgate._stores.alone import require_only_worker  # It imports SQLite.

            require_only_worker()
        store = process.kept(sharing, private)  # The limiters of one process still share.
    if settings.capacity not in (None, store.table.capacity):
        _log_capacity(settings.capacity, store.table.capacity)
    return store


def _on_redis(url: str, settings: Settings, users: str | None, clock: Clock | None) -> Store:
    try:
        from limitgate._stores.redis_store import open_redis
    except ModuleNotFoundError as error:
        raise StoreUnavailable(
            f"a Redis store needs the redis extra ({error.name} is missing). "
            'In a clone of limitgate, run: pip install ".[redis]"'
        ) from None
    return open_redis(url, settings, users, clock)


def _mockable_clock() -> int:
    """freezegun and time-machine move this one. A compiled store reads the C library's."""
    return time.time_ns()


def _users(path: str | None) -> str:
    """Who shares by default: the users of a policy file, or the workers of a server."""
    return f"server {server_identity()}" if path is None else f"file {mounts.file_identity(path)}"
