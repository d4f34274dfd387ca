"""A file in shared memory, as one of its users has it open and mapped."""

import contextlib
import errno
import mmap
import os
import weakref

from limitgate._stores.shm import locks
from limitgate._stores.shm.directory import OPEN, Header, sync
from limitgate._stores.shm.region import MUTEX_AT, Region
from limitgate._stores.shm.removal import remove_if_unused


class SharedFile(Region):
    """A region that every process of this user finds by its name."""

    def __init__(self, path: str, fd: int, header: Header) -> None:
        self.path, self.fd = path, fd
        self._header = header
        self._inode = os.fstat(fd).st_ino
        # A mapping keeps its descriptor's flock for as long as it exists, so it gets its own.
        with open(os.open(path, OPEN), "rb+", buffering=0) as file:
            if os.fstat(file.fileno()).st_ino != self._inode:
                raise FileNotFoundError(errno.ENOENT, "it was replaced while being opened")
            super().__init__(mmap.mmap(file.fileno(), header.size))
        self._presence = weakref.finalize(self, _leave, path, fd)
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

    def is_current(self) -> bool:
        try:
            is_there = self._presence.alive and os.lstat(self.path).st_ino == self._inode
        except OSError:
            return False
        return is_there and self.is_whole() and not self.is_retired()

    def is_whole(self) -> bool:
        """To touch a part of the mapping that was truncated away is fatal, so that is zeroed."""
        if self.memory.size() < len(self.memory):
            with contextlib.suppress(OSError):
                os.ftruncate(self.fd, 0)
                os.ftruncate(self.fd, len(self.memory))
        return not self.is_wiped()

    def after_fork(self) -> None:
        """A worker that replaces one which a truncation killed must not die of it too."""
        super().after_fork()
        if self._presence.alive and self.is_whole():
            self._check_lock()

    def save(self) -> None:
        """The mapping's own `flush` would hold the GIL, and `fd` may be closed at any time."""
        with contextlib.suppress(FileNotFoundError):
            sync(self.path)

    def leave(self) -> None:
        self._presence()


def _leave(path: str, fd: int) -> None:
    os.close(fd)
    remove_if_unused(path)
