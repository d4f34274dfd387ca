"""When a shared file goes.

Every user of a file holds a shared `flock` on it, so whoever gets the exclusive one knows that no
other user is alive. The file then stays only for lasting counts, or for a running server.
"""

import contextlib
import fcntl
import mmap
import os
import time

from limitgate._stores.shm import format1
from limitgate._stores.shm.directory import (
    PASSING_ERRORS,
    closing,
    directories,
    lines_of,
    open_own,
    paths_like,
    prefix,
    read_header,
    take,
)
from limitgate._stores.shm.region import FORMAT_VERSION, Region
from limitgate._stores.shm.table import Table

#: Ends the name of a file that lists those which a running server keeps.
LIFELINE = "-lifeline"


def sweep() -> None:
    """Remove every file that nobody uses or keeps, unless it has counts that should last."""
    for directory in directories():
        with contextlib.suppress(OSError):
            sweep_directory(directory, but="")


def sweep_directory(directory: str, but: str) -> None:
    """Remove what killed processes left behind, and lasting tables that have since expired."""
    prefixes = prefix(1), prefix(FORMAT_VERSION)
    for name in os.listdir(directory):
        path = os.path.join(directory, name)
        if name.startswith(prefixes) and "." not in name and path != but:
            remove_if_unused(path)


def holds_counts(fd: int) -> bool:
    """Whether an unused file has counters that are worth keeping."""
    now = time.time_ns() // 1000
    if old := format1.read(fd):
        return any(old.entries(now))
    if (region := region_of(fd)) is None:
        return False
    try:
        table = Table(region)
        table.recover()
        return table.count_live(now) > 0
    except (IndexError, TypeError):  # It is damaged.
        return False


def remove_if_unused(path: str) -> None:
    with contextlib.suppress(OSError), closing(open_own(path)) as fd:
        if take(fd, path, fcntl.LOCK_EX) and not holds_counts(fd) and not is_kept_by_server(path):
            for name in (f"{path}.new", f"{path}.lock", f"{path}.keeper", path):
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(name)


def region_of(fd: int) -> Region | None:
    """An unused file's content. Its mapping holds on to the flock of `fd` until it is dropped."""
    header = read_header(fd)
    return Region(mmap.mmap(fd, header.size)) if header and header.lasting else None


def any_lifeline() -> str:
    """A glob for the names of this user's lifelines."""
    return f"{prefix(FORMAT_VERSION)}*{LIFELINE}"


def is_kept_by_server(path: str) -> bool:
    """Whether the lifeline of a running server lists this file."""
    if path.endswith(LIFELINE):
        return False
    for lifeline in paths_like(any_lifeline()):
        remove_if_unused(lifeline)
        try:
            with closing(open_own(lifeline)) as fd:
                if os.path.basename(path) in lines_of(fd):
                    return True
        except OSError as error:
            if error.errno in PASSING_ERRORS:
                raise
    return False
