"""A shared file's life: how it is built, joined, replaced, flushed and removed.

Every user of a file holds a shared `flock` on it. So whoever gets the exclusive one knows that the
file is unused, and only that process may rebuild or remove it. An unused file stays if it has
lasting counts, or if the keep list of a running server names it.

A new file is built under another name and renamed into place, so no process maps half of one. A
file whose lock does not work for one of its users is retired, and replaced by a copy with a new
lock. That happens when the holder is stopped, when the lock's own file was deleted, and when a
process of another container or C library cannot share the mutex.
"""

import contextlib
import errno
import mmap
import os
import random
import threading
import time
import weakref
from collections.abc import Callable

from limitgate._core.errors import StoreUnavailable
from limitgate._core.logs import Notice
from limitgate._stores.shm import directory, locks, migrate_v1
from limitgate._stores.shm.directory import opened, try_lock
from limitgate._stores.shm.region import BODY_AT, FORMAT_VERSION, MUTEX_AT, Header, Region
from limitgate._stores.shm.table import Table

#: Ends the name of a server's keep list.
KEEP_LIST = "-lifeline"
JOIN_TIMEOUT_S = 10.0
# Moving counts into a table of another size is at least this fast.
_BUILT_BYTES_A_SECOND = 2_000_000
_CHUNK_BYTES = 1 << 16

#: Writes a new file's content. Gets the file that it replaces, if that one is to be carried over.
Fill = Callable[[Region, Region | None], None]

_log_no_flush = Notice("The counters cannot be written to their disk: %s", every_s=60)


class SharedFile(Region):
    """A file as one of its users has it mapped. To drop this object is to leave the file."""

    def __init__(self, path: str, fd: int, header: Header) -> None:
        """`fd` holds the shared `flock`, and stays the caller's to close."""
        self.path, self._header, self._inode = path, header, os.fstat(fd).st_ino
        # A mapping keeps its descriptor's flock for as long as it exists, so it gets its own.
        with opened(path) as unlocked:
            if os.fstat(unlocked).st_ino != self._inode:
                raise FileNotFoundError(errno.ENOENT, "it was replaced while being opened")
            memory = mmap.mmap(unlocked, header.size)
        self.fd = os.dup(fd)
        self._leave = weakref.finalize(self, _leave, path, self.fd)
        self._flush: Callable[[], object] = lambda: None
        super().__init__(memory)
        self._check_lock()

    def is_current(self) -> bool:
        try:
            is_there = self._leave.alive and os.lstat(self.path).st_ino == self._inode
        except OSError:
            return False
        return is_there and self._is_whole() and not self.is_retired()

    def is_deleted(self) -> bool:
        return not os.path.lexists(self.path)

    def flush_after(self, delay_s: float) -> None:
        """Write to disk in a background thread, or sooner if this process leaves the file."""
        self._flush = weakref.finalize(self, _flush, self.path)
        timer = threading.Timer(delay_s, self._flush)
        timer.name, timer.daemon = "limitgate-flush", True
        with contextlib.suppress(RuntimeError):  # The interpreter is ending.
            timer.start()

    def leave(self) -> None:
        self._flush()
        self._leave()

    def after_fork(self) -> None:
        """A worker that replaces one which a truncation killed must not die of it too."""
        super().after_fork()
        if self._leave.alive and self._is_whole():
            self._check_lock()

    def _make_lock(self) -> locks.Lock:
        if self._header.has_mutex:
            return locks.Mutex(self.memory, MUTEX_AT, is_shared=True)
        return locks.FileLock(f"{self.path}.lock", self.memory, MUTEX_AT)

    def _check_lock(self) -> None:
        lock = self.lock
        found = lock.identity() if isinstance(lock, locks.FileLock) else locks.mutex_identity()
        if found != self._header.lock_identity:
            self.retire()

    def _is_whole(self) -> bool:
        """To touch a part of the mapping that was truncated away is fatal, so that is zeroed."""
        if self.memory.size() < len(self.memory):
            with contextlib.suppress(OSError):
                os.ftruncate(self.fd, 0)
                os.ftruncate(self.fd, len(self.memory))
        return not self.is_wiped()


def open_shared(identity: str, size: int, fill: Fill, lasting: bool) -> SharedFile:
    """Join the file for `identity`, or build it. An unused one of another size is rebuilt."""

    def open_at(path: str) -> SharedFile:
        sweep(but=path)
        return _join(path, Header(size, locks.HAS_MUTEX, lasting), fill)

    return directory.in_first_directory(directory.name_for(identity), open_at, size)


def open_on_disk(folder: str, size: int, fill: Fill) -> SharedFile:
    """`open_shared`, for the one lasting file of a directory."""
    path = os.path.join(folder, f"counters-{FORMAT_VERSION}")
    try:
        directory.make_directory(folder)
        return _join(path, Header(size, locks.HAS_MUTEX, lasting=True), fill)
    except OSError as error:
        raise StoreUnavailable(
            f"cannot keep counters in {folder}: {error.strerror}. The store must name a "
            f"directory of this user's, with {size / 1e6:.1f} MB free"
        ) from None


def sweep(but: str = "") -> None:
    """Remove what killed processes left behind, and lasting tables that have since expired."""
    for version in (1, FORMAT_VERSION):
        for path in directory.paths_like(f"{directory.prefix(version)}*"):
            if "." not in os.path.basename(path) and path != but:
                _remove_if_unused(path)


def _join(path: str, wanted: Header, fill: Fill) -> SharedFile:
    deadline = time.monotonic() + JOIN_TIMEOUT_S + wanted.size / _BUILT_BYTES_A_SECOND
    while time.monotonic() < deadline:
        try:
            with opened(path, os.O_CREAT) as fd, contextlib.suppress(FileNotFoundError):
                if file := _try_joining(path, fd, wanted, fill):
                    return file
        except OSError as error:
            if error.errno not in directory.TRANSIENT_ERRORS:
                _remove_if_unused(path)
            raise
        time.sleep(random.uniform(0.0005, 0.005))
    raise OSError(errno.ETIMEDOUT, "another process has been setting it up for too long")


def _try_joining(path: str, fd: int, wanted: Header, fill: Fill) -> SharedFile | None:
    if try_lock(fd, path, exclusive=True) and not (Header.read(fd) and _is_kept(path)):
        old = _lasting_counts(fd)
        if old is None or len(old.memory) != wanted.size or not old.is_of_this_boot():
            return _build(path, fd, wanted, lambda new, _: fill(new, old))
        _give_new_lock(path, old, wanted)
    if not try_lock(fd, path, exclusive=False) or not os.fstat(fd).st_size:
        return None
    if (header := Header.read(fd)) is None:
        os.unlink(path)  # It is damaged, and its users will move on as from a deleted one.
        return None
    if not (file := SharedFile(path, fd, header)).is_retired():
        return file
    file.leave()
    has_mutex = header.has_mutex and header.lock_identity == locks.mutex_identity()
    try:
        return _build(path, fd, header._replace(has_mutex=has_mutex), lambda _, to: _copy(fd, to))
    except OSError as error:
        if error.errno == errno.ENOSPC:
            os.unlink(path)  # Its users take their counts to the next directory.
        raise


def _build(
    path: str, old_fd: int, header: Header, write: Callable[[Region, int], None]
) -> SharedFile | None:
    """Put a new file in place of `old_fd`, unless another process is doing that or has done it."""
    draft = f"{path}.new"
    with opened(draft, os.O_CREAT) as fd:
        if not try_lock(fd, draft, exclusive=True):
            return None
        try:
            if not os.path.samestat(os.fstat(old_fd), os.lstat(path)):
                raise FileNotFoundError(errno.ENOENT, "it has been replaced")
            _allocate(fd, header.size)
            with opened(draft) as unlocked:
                region = Region(mmap.mmap(unlocked, header.size))
            write(region, fd)
            header = _give_new_lock(path, region, header)
            os.fsync(fd)
            # A flock is not changed in one step, so the file gets its name first.
            os.rename(draft, path)
        except BaseException:
            os.unlink(draft)
            raise
        with contextlib.suppress(OSError):  # Not every file system can do this for a directory.
            _fsync(os.path.dirname(path))
        return SharedFile(path, fd, header) if try_lock(fd, path, exclusive=False) else None


def _give_new_lock(path: str, region: Region, header: Header) -> Header:
    """Write the header of a region that nobody else is using, and whose mutex is new."""
    identity = locks.mutex_identity()
    if not header.has_mutex:
        with contextlib.suppress(FileNotFoundError):  # The holder of the old lock may be stopped.
            os.unlink(f"{path}.lock")
        with opened(f"{path}.lock", os.O_CREAT) as fd:
            identity = os.fstat(fd).st_ino
    region.write_header(header := header._replace(lock_identity=identity))
    return header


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


def _flush(path: str) -> None:
    """A mapping's own `flush` would hold the GIL."""
    try:
        with contextlib.suppress(FileNotFoundError):
            _fsync(path)
    except OSError as error:
        _log_no_flush(error.strerror)


def _fsync(path: str) -> None:
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def _leave(path: str, fd: int) -> None:
    os.close(fd)
    _remove_if_unused(path)


def _remove_if_unused(path: str) -> None:
    with contextlib.suppress(OSError), opened(path) as fd:
        if not try_lock(fd, path, exclusive=True):
            return
        if not (_lasting_counts(fd) or migrate_v1.has_counts(fd) or _is_kept(path)):
            for name in (f"{path}.new", f"{path}.lock", f"{path}.keeper", path):
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(name)


def _lasting_counts(fd: int) -> Region | None:
    """An unused file's content, if that is worth keeping. It holds on to the flock of `fd`."""
    if (header := Header.read(fd)) is None or not header.lasting:
        return None
    region = Region(mmap.mmap(fd, header.size))
    try:
        (table := Table(region)).recover()
        return region if table.count_live(time.time_ns() // 1000) else None
    except (IndexError, TypeError):  # It is damaged.
        return None


def _is_kept(path: str) -> bool:
    """Whether the keep list of a running server names this file."""
    if path.endswith(KEEP_LIST):
        return False
    for keep_list in directory.paths_like(f"{directory.prefix()}*{KEEP_LIST}"):
        _remove_if_unused(keep_list)
        try:
            with opened(keep_list) as fd:
                if os.path.basename(path) in directory.lines_of(fd):
                    return True
        except OSError as error:
            if error.errno in directory.TRANSIENT_ERRORS:
                raise
    return False
