"""Which store a limiter gets, and so with whom it shares its counters."""

import contextlib
import importlib.util
import os
import sys
import time
import weakref
from collections.abc import Callable
from pathlib import PurePath
from typing import TYPE_CHECKING

from limitgate._config.schema import DEFAULT_CAPACITY, Settings
from limitgate._config.store_urls import directory_of, store_url
from limitgate._core.errors import Fault, PolicyError, StoreUnavailable
from limitgate._core.logs import Notice
from limitgate._stores import mounts, siblings
from limitgate._stores.base import Clock, Store
from limitgate._stores.shm.store import LocalStore, Sharing

if TYPE_CHECKING:
    from limitgate._stores.redis.store import RedisStore

CAN_SHARE = importlib.util.find_spec("fcntl") is not None

#: Set by the pytest plugin. Parallel test workers look like siblings.
in_test_run = False

_redis_stores: "weakref.WeakValueDictionary[object, RedisStore]" = weakref.WeakValueDictionary()
# Where processes cannot share, the limiters of one process still do.
_process_stores: dict[str, LocalStore] = {}
_log_capacity = Notice(
    "capacity is %d, but running processes hold a table of %d; it changes once all have stopped.",
    every_s=60,
)


def isolate() -> None:
    """From now on, a new limiter that names no store shares its counters with nobody."""
    global in_test_run
    in_test_run = True


def is_django_test_run() -> bool:
    """Django has no hook that runs before its settings, which may make limiters."""
    return sys.argv[1:2] == ["test"] and "django.core.management" in sys.modules


def is_test_run() -> bool:
    return in_test_run or is_django_test_run()


def server() -> str:
    """Text that is equal among the workers of one server, and differs between servers."""
    if not CAN_SHARE:
        return ""
    from limitgate._stores.shm.lifeline import lifeline

    return f"{lifeline().server} {siblings.application()}"


def follow_predecessor() -> None:
    """For a limit that opens its store late, when the master that this one replaces may be gone."""
    if CAN_SHARE and not is_test_run() and siblings.master().predecessor is not None:
        with contextlib.suppress(StoreUnavailable):  # The limit may count elsewhere.
            server()


def require_only_worker(*, waits: bool = True) -> None:
    """Where processes cannot share, raises `StoreUnavailable` in a server's second worker."""
    from limitgate._stores.alone import be_the_only_worker  # It imports SQLite.

    be_the_only_worker(waits)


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
    return settings.store or ("memory://" if is_test_run() else None)


def open_store(
    url: str | None, settings: Settings, path: str | None, clock: Callable[[], float] | None
) -> Store:
    """The store at `url`, for a limiter that is made in code or from the file at `path`."""
    clock_ns: Clock = time.time_ns if clock is None else lambda: round(clock() * 1e6) * 1000
    if url is not None and not url.startswith(("memory://", "shm://", "file://")):
        return _on_redis(url, settings, path, None if clock is None else clock_ns)
    store = _on_this_host(url, settings, path, clock_ns)
    if settings.capacity not in (None, store.table.capacity):
        _log_capacity(settings.capacity, store.table.capacity)
    return store


def _on_this_host(
    url: str | None, settings: Settings, path: str | None, clock: Clock
) -> LocalStore:
    capacity = settings.capacity or DEFAULT_CAPACITY
    if url == "memory://":
        return LocalStore(None, capacity, settings.store_timeout, clock)
    if url is None and path is None:
        sharing = Sharing(f"{_users(path)} {capacity}", lasting=False)
    elif url is None:
        sharing = Sharing(_users(path), lasting=True, former=_former_identities(str(path)))
    elif url.startswith("shm://"):
        sharing = Sharing(url, lasting=True, former=(url,))
    else:
        sharing = Sharing(directory_of(url), lasting=True, is_on_disk=True)
    if CAN_SHARE:
        return LocalStore(sharing, capacity, settings.store_timeout, clock)
    if sharing.is_on_disk:
        raise StoreUnavailable("this system has no file:// store; use a Redis")
    if not is_test_run():
        require_only_worker()
    if sharing.identity not in _process_stores:
        _process_stores[sharing.identity] = _on_this_host("memory://", settings, None, clock)
    return _process_stores[sharing.identity]


def _on_redis(url: str, settings: Settings, path: str | None, clock: Clock | None) -> "RedisStore":
    capacity, is_alone = settings.capacity or DEFAULT_CAPACITY, is_test_run() or clock is not None
    # Limiters with equal settings, such as an app's route limits, share one client.
    shares_client = not is_alone and path is None
    terms = url, capacity, settings.on_store_error, settings.store_timeout
    if shares_client and (found := _redis_stores.get(terms)) is not None:
        return found
    try:
        from limitgate._stores.redis.store import RedisStore
    except ModuleNotFoundError as error:
        raise StoreUnavailable(
            f"a Redis store needs the redis extra ({error.name} is missing). "
            'In a clone of limitgate, run: pip install ".[redis]"'
        ) from None
    copies = tallies = None
    if CAN_SHARE and not is_alone:
        copies = Sharing(f"copies {url}", lasting=True)
        tallies = Sharing(f"tallies {_users(path)} {url}", lasting=False)
    fallback = LocalStore(copies, capacity, settings.store_timeout, clock or time.time_ns)
    outcomes = LocalStore(tallies, 1, settings.store_timeout, clock or time.time_ns)
    store = RedisStore(url, settings, fallback, outcomes, clock)
    return _redis_stores.setdefault(terms, store) if shares_client else store


def _former_identities(path: str) -> tuple[str, ...]:
    """Format 1 knew a relative path by the real working directory, which no link led to."""
    spellings = [path]
    with contextlib.suppress(FileNotFoundError):  # The working directory has been deleted.
        here = [each for each in PurePath(path).parents if os.path.realpath(each) == os.getcwd()]
        spellings += [os.path.abspath(os.path.relpath(path, each)) for each in here]
    return tuple(f"file {each}" for each in dict.fromkeys(spellings))


def _users(path: str | None) -> str:
    """Who shares by default: the users of a policy file, or the workers of a server."""
    return f"server {server()}" if path is None else f"file {mounts.file_identity(path)}"
