"""Joining the shared file at a path, and building or replacing it.

Only a process that finds a file unused, as `removal.py` defines that, may build it anew. A new file
is built under another name and renamed into place: no process ever maps half of one.

A file whose lock does not work for one of its users is retired, and replaced by a copy with a new
lock. That serves when the holder is stopped, when the lock's own file was deleted, and when a
process of another container or C library cannot share the mutex.
"""

import contextlib
import errno
import fcntl
import mmap
import os
import random
import time
from collections.abc import Callable

from limitgate._stores.shm import locks
from limitgate._stores.shm.directory import Header, closing, open_own, read_header, sync, take
from limitgate._stores.shm.region import BODY_AT, HEADER, MAGIC, RETIRED, Region
from limitgate._stores.shm.removal import holds_counts, is_kept_by_server, region_of
from limitgate._stores.shm.shared_file import SharedFile

JOIN_TIMEOUT_S = 10.0
# Moving counts into a table of another size is at least this fast.
_BUILT_BYTES_A_SECOND = 2_000_000
_CHUNK_BYTES = 1 << 16

#: Writes a new file's content. Gets the file that it replaces, if that one is to be carried over.
Fill = Callable[[Region, Region | None], None]


def join(path: str, wanted: Header, fill: Fill) -> SharedFile:
    deadline = time.monotonic() + JOIN_TIMEOUT_S + wanted.size / _BUILT_BYTES_A_SECOND
    while time.monotonic() < deadline:
        with contextlib.suppress(FileNotFoundError), closing(open_own(path, os.O_CREAT)) as fd:
            if file := _try_joining(path, fd, wanted, fill):
                return file
        time.sleep(random.uniform(0.0005, 0.005))
    raise OSError(errno.ETIMEDOUT, "another process has been setting it up for too long")


def _try_joining(path: str, fd: int, wanted: Header, fill: Fill) -> SharedFile | None:
    if take(fd, path, fcntl.LOCK_EX) and not (read_header(fd) and is_kept_by_server(path)):
        old = region_of(fd) if holds_counts(fd) else None
        if old is None or len(old.memory) != wanted.size or not old.is_of_this_boot():
            return _build(path, fd, wanted, lambda new, _: fill(new, old))
        _give_new_lock(path, old, wanted)
    if not take(fd, path, fcntl.LOCK_SH) or not os.fstat(fd).st_size:
        return None
    if (header := read_header(fd)) is None:
        os.unlink(path)  # It is damaged, and its users will move on as from a deleted one.
        return None
    if not (file := _adopt(path, os.dup(fd), header)).is_retired():
        return file
    file.leave()
    has_mutex = header.has_mutex and header.lock_identity == locks.mutex_identity()
    try:
        return _build(path, fd, header._replace(has_mutex=has_mutex), lambda _, to: _copy(fd, to))
    except OSError as error:
        if error.errno == errno.ENOSPC:
            os.unlink(path)  # Its users take their counts to the next directory.
        raise


def _adopt(path: str, fd: int, header: Header) -> SharedFile:
    try:
        return SharedFile(path, fd, header)
    except BaseException:
        os.close(fd)
        raise


def _give_new_lock(path: str, region: Region, header: Header) -> None:
    """Write the header of a region that nobody else is using, and whose mutex is new."""
    if header.has_mutex:
        identity = locks.mutex_identity()
    else:
        # The holder of the old lock may be stopped.
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{path}.lock")
        with closing(locks.open_lock_file(f"{path}.lock")) as fd:
            identity = os.fstat(fd).st_ino
    HEADER.pack_into(region.memory, 0, MAGIC, *header._replace(lock_identity=identity))
    region.note_boot()
    region.memory[RETIRED * 8] = 0


def _build(
    path: str, old_fd: int, header: Header, write: Callable[[Region, int], None]
) -> SharedFile | None:
    """Put a new file in place of `old_fd`, unless another process is doing that or has done it."""
    draft = f"{path}.new"
    with closing(open_own(draft, os.O_CREAT)) as fd:
        if not take(fd, draft, fcntl.LOCK_EX):
            return None
        try:
            if not os.path.samestat(os.fstat(old_fd), os.lstat(path)):
                raise FileNotFoundError(errno.ENOENT, "it has been replaced")
            _allocate(fd, header.size)
            with open(draft, "rb+", buffering=0) as file:
                region = Region(mmap.mmap(file.fileno(), header.size))
            write(region, fd)
            _give_new_lock(path, region, header)
            os.fsync(fd)
            # A flock is not changed in one step, so the file gets its name first.
            os.rename(draft, path)
        except BaseException:
            os.unlink(draft)
            raise
        with contextlib.suppress(OSError):  # Not every file system can do this for a directory.
            sync(os.path.dirname(path))
        if not take(fd, path, fcntl.LOCK_SH) or (written := read_header(fd)) is None:
            return None
        return _adopt(path, os.dup(fd), written)


def _allocate(fd: int, size: int) -> None:
    """Touching a page that a full file system cannot supply kills the process with SIGBUS."""
    os.ftruncate(fd, 0)
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(fd, 0, size)
    else:
        with open(fd, "rb+", closefd=False) as file:
            file.write(bytes(size))


def _copy(source: int, target: int) -> None:
    """Copy a retired file. One operation may still be under way, so go on until nothing differs."""
    has_changed = True
    while has_changed:
        has_changed = False
        for at in range(BODY_AT, os.fstat(source).st_size, _CHUNK_BYTES):
            chunk = os.pread(source, _CHUNK_BYTES, at)
            if chunk != os.pread(target, len(chunk), at).ljust(len(chunk), b"\0"):
                os.pwrite(target, chunk, at)
                has_changed = True
    os.ftruncate(target, os.fstat(source).st_size)
