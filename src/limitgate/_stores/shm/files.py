"""Opening a shared file by its identity, in the directory where its other users find it."""

import contextlib
import errno
import fcntl
import os
from collections.abc import Callable
from typing import TypeVar

from limitgate._core.errors import StoreUnavailable
from limitgate._stores.shm import format1, locks
from limitgate._stores.shm.directory import (
    PASSING_ERRORS,
    Header,
    closing,
    name_for,
    open_own,
    paths_for,
    paths_of,
    take,
)
from limitgate._stores.shm.joining import Fill, join
from limitgate._stores.shm.region import FORMAT_VERSION
from limitgate._stores.shm.removal import remove_if_unused, sweep_directory
from limitgate._stores.shm.shared_file import SharedFile

Opened = TypeVar("Opened")


def open_shared(identity: str, size: int, fill: Fill, *, lasting: bool) -> SharedFile:
    """Join the file for `identity`, or build it. An unused one of another size is rebuilt."""
    header = Header(size, locks.HAS_MUTEX, lasting)

    def open_at(path: str) -> SharedFile:
        sweep_directory(os.path.dirname(path), but=path)
        return join(path, header, fill)

    return in_first_directory(name_for(identity), open_at, size)


def open_on_disk(directory: str, size: int, fill: Fill) -> SharedFile:
    """`open_shared`, for the one lasting file of a directory."""
    path = os.path.join(directory, f"counters-{FORMAT_VERSION}")
    try:
        _make_directory(directory)
        return join(path, Header(size, locks.HAS_MUTEX, True), fill)
    except OSError as error:
        raise StoreUnavailable(
            f"cannot keep counters in {directory}: {error.strerror}. The store must name a "
            f"directory of this user's, with {size / 1e6:.1f} MB free"
        ) from None


def _make_directory(path: str) -> None:
    try:
        os.makedirs(path, 0o700, exist_ok=True)
    except FileExistsError:
        raise NotADirectoryError(errno.ENOTDIR, f"{path} is not a directory") from None


def in_first_directory(name: str, open_at: Callable[[str], Opened], size: int = 0) -> Opened:
    """Open a file of about `size` bytes where it is, or else in the first directory that serves."""
    problems = []
    for path in paths_of(name):
        try:
            if os.environ.get("LIMITGATE_RUNTIME_DIR"):
                _make_directory(os.path.dirname(path))
            return open_at(path)
        except OSError as error:
            problems.append(f"{path}: {error.strerror}")
            if error.errno in PASSING_ERRORS:
                break
            remove_if_unused(path)
    room = f" with {size / 1e6:.1f} MB free" if size else ""
    raise StoreUnavailable(
        f"cannot share counters through {'; nor '.join(problems)}. Set LIMITGATE_RUNTIME_DIR to a "
        f"writable directory{room}, or use the store memory:// to count in each process apart"
    )


def open_former(identity: str) -> format1.OldTable | None:
    """The lasting table of format 1 that was known by `identity`."""
    with contextlib.suppress(OSError), closing(open_own(paths_for(identity, 1)[0])) as fd:
        return format1.read(fd)
    return None


def is_former_in_use(identity: str) -> bool:
    """Whether a running process has the file of format 1 that is known by `identity`."""
    path = paths_for(identity, 1)[0]
    with contextlib.suppress(OSError), closing(open_own(path)) as fd:
        return not take(fd, path, fcntl.LOCK_EX)
    return False
