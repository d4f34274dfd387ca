"""A block of memory with a lock, and the header that all such blocks start with."""

import functools
import mmap
import os
import struct
import time
import weakref
import zlib
from typing import Final

from limitgate._core.weak import members
from limitgate._stores.shm import locks

#: The version of every layout in shared memory. It is part of each file's name, so releases
#: with different layouts never write to each other's files.
FORMAT_VERSION = 2
MAGIC = b"limitgate %d" % FORMAT_VERSION
#: magic, size in bytes, whether the lock is a mutex, whether the content outlasts its users, and
#: the lock's identity.
HEADER = struct.Struct("16sq??Q")
#: The position of a word that is set once the region's users must move to a copy of it.
RETIRED: Final = 15
#: Where it is noted in which run of the system the content was last made whole.
_BOOT = slice(112, 116)
MUTEX_AT = 128
#: Where the content starts.
BODY_AT = MUTEX_AT + locks.MUTEX_BYTES

_regions: "weakref.WeakSet[Region]" = weakref.WeakSet()


class Region:
    """Memory of this process alone. `SharedFile` is the kind that processes share."""

    def __init__(self, memory: mmap.mmap) -> None:
        self.memory = memory
        self.lock = self._make_lock()
        _regions.add(self)

    @classmethod
    def private(cls, size: int) -> "Region":
        """Zeroed memory, which takes up pages only as they are written."""
        memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
        memory[: len(MAGIC)] = MAGIC
        memory[_BOOT] = _this_boot()
        return cls(memory)

    def _make_lock(self) -> locks.Lock:
        if not locks.HAS_MUTEX:
            return locks.ThreadLock()
        mutex = locks.Mutex(self.memory, MUTEX_AT)
        mutex.renew()
        return mutex

    def is_current(self) -> bool:
        """Whether a process that started now would find this same memory."""
        return not self.is_retired()

    def is_retired(self) -> bool:
        return bool(self.memory[RETIRED * 8])

    def retire(self) -> None:
        """Send every user on to a copy, which has a lock of its own. Needs no lock."""
        self.memory[RETIRED * 8] = 1

    def is_wiped(self) -> bool:
        return self.memory[: len(MAGIC)] != MAGIC

    def wipe(self) -> None:
        """Send every user on to an empty region."""
        self.memory[: len(MAGIC)] = bytes(len(MAGIC))
        self.retire()

    def is_of_this_boot(self) -> bool:
        """If not, the power may have gone when only some of its pages had been written."""
        return self.memory[_BOOT] == _this_boot()

    def note_boot(self) -> None:
        self.memory[_BOOT] = _this_boot()

    def save(self) -> None:
        """Wait until the content is on the disk, if it has one."""

    def after_fork(self) -> None:
        self.lock.after_fork()

    def leave(self) -> None:
        """Stop counting as one of this memory's users."""


@functools.cache
def _this_boot() -> bytes:
    try:
        with open("/proc/sys/kernel/random/boot_id", "rb") as file:
            return zlib.crc32(file.read()).to_bytes(4)
    except OSError:  # The minute of the start. To misjudge that costs only a needless copy.
        return (int(time.time() - time.monotonic()) // 60 % 2**32).to_bytes(4)


def leave_files() -> None:
    for region in members(_regions):
        region.leave()


def _after_fork() -> None:
    for region in _regions:
        region.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
