"""A block of memory with a lock, and the header that all such blocks start with."""

import functools
import mmap
import os
import struct
import time
import zlib
from typing import Final, NamedTuple

from limitgate._core.process import process
from limitgate._stores.shm import locks

#: The version of every layout in shared memory. It is part of each file's name, so releases
#: with different layouts never write to each other's files.
FORMAT_VERSION = 2
MAGIC = b"limitgate %d" % FORMAT_VERSION
# The magic, and the fields of a `Header`.
_HEADER = struct.Struct("16sq??Q")
#: The position of a word that is set once the region's users must move to a copy of it.
RETIRED: Final = 15
#: Where it is noted in which run of the system the content was last made whole.
_BOOT = slice(112, 116)
MUTEX_AT = 128
#: Where the content starts.
BODY_AT = MUTEX_AT + locks.MUTEX_BYTES


class Header(NamedTuple):
    size: int
    has_mutex: bool
    #: Whether the content outlasts its users.
    lasting: bool
    lock_identity: int = 0

    @classmethod
    def read(cls, fd: int) -> "Header | None":
        """`None` for a file that is empty, damaged or of another format."""
        magic, *fields = _HEADER.unpack(os.pread(fd, _HEADER.size, 0).ljust(_HEADER.size, b"\0"))
        header = cls(*fields)
        is_whole = magic.rstrip(b"\0") == MAGIC and 0 < header.size <= os.fstat(fd).st_size
        return header if is_whole else None


class Region:
    """Memory of this process alone. `SharedFile` is the kind that processes share."""

    def __init__(self, memory: mmap.mmap) -> None:
        self.memory = memory
        self.lock = self._make_lock()
        process.track(self)

    @classmethod
    def private(cls, size: int) -> "Region":
        """Zeroed memory, which takes up pages only as they are written."""
        region = cls(mmap.mmap(-1, size, access=mmap.ACCESS_COPY))
        region.write_header(Header(size, locks.HAS_MUTEX, lasting=False))
        return region

    def write_header(self, header: Header) -> None:
        """Mark the content as whole and current."""
        _HEADER.pack_into(self.memory, 0, MAGIC, *header)
        self.memory[_BOOT] = _this_boot()
        self.memory[RETIRED * 8] = 0

    def _make_lock(self) -> locks.Lock:
        if not locks.HAS_MUTEX:
            return locks.ThreadLock()
        mutex = locks.Mutex(self.memory, MUTEX_AT)
        mutex.renew()
        return mutex

    def is_current(self) -> bool:
        """Whether a process that started now would find this same memory."""
        return not self.is_retired()

    def is_deleted(self) -> bool:
        return False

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

    def flush_after(self, delay_s: float) -> None:
        """Have the content written to its disk, if it has one."""

    def after_fork(self) -> None:
        self.lock.after_fork()


@functools.cache
def _this_boot() -> bytes:
    try:
        with open("/proc/sys/kernel/random/boot_id", "rb") as file:
            return zlib.crc32(file.read()).to_bytes(4)
    except OSError:  # The minute of the start. To misjudge that costs only a needless copy.
        return (int(time.time() - time.monotonic()) // 60 % 2**32).to_bytes(4)
