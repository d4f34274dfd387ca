"""The locks that guard a table. None outlives a killed holder.

A lock is only ever tried, never waited on, and the try keeps the GIL. A thread that took the
lock while it had given up the GIL would hold every other worker up until it got the GIL back.
"""

import contextlib
import ctypes
import errno
import mmap
import os
import sys
import threading
import time
import weakref
import zlib
from functools import partial

from limitgate._core.native import IS_COMPILED, Latch, MutexLatch

MUTEX_BYTES = 64
#: What `acquire` gives when it took the lock from a holder that died.
INHERITED = errno.EOWNERDEAD

_PROCESS_SHARED, _ROBUST, _ERROR_CHECKING = 1, 1, 2
_FLOCK_TRY, _FLOCK_RELEASE = 2 | 4, 8
_SPINS = 0 if IS_COMPILED else 40  # The compiled mutex spins by itself.
_LONGEST_NAP_S = 0.001
# A debugger or a frozen control group can stop another process without the system saying so.
_LONGEST_WAIT_S = 10.0
_THREAD_ID_MASK = 0x3FFFFFFF

_libc = ctypes.PyDLL(None) if os.name == "posix" else None


def wait_for(lock: "Lock", status: int, patience_s: float) -> bool:
    """Go on trying a lock whose `acquire` gave `status`. Gives up if its holder cannot go on."""
    for _ in range(_SPINS):
        if status not in (0, INHERITED):
            status = lock.latch.acquire()
    holder, since, nap_s = -1, 0.0, 0.00001
    while status not in (0, INHERITED):
        found, now = lock.holder(), time.monotonic()
        if found != holder:
            holder, since = found, now
        if holder == threading.get_native_id():  # This is a signal handler or a finalizer.
            return False
        if now - since > patience_s and _is_stopped(holder, now - since):
            return False
        time.sleep(nap_s)
        nap_s = min(2 * nap_s, _LONGEST_NAP_S)
        status = lock.latch.acquire()
    if status:
        lock.mend()
    return True


def _is_stopped(thread: int, held_s: float) -> bool:
    if any(each.native_id == thread for each in threading.enumerate()):
        return False
    with contextlib.suppress(OSError), open(f"/proc/{thread}/stat", "rb") as file:
        if file.read().rpartition(b") ")[2].startswith((b"T", b"t")):
            return True
    return held_s > _LONGEST_WAIT_S


class Mutex:
    """A robust pthread mutex inside a mapping: the kernel frees it when its holder dies."""

    def __init__(self, memory: mmap.mmap, offset: int, *, is_shared: bool = False) -> None:
        assert _libc is not None
        self._is_shared = is_shared
        self._words = memoryview(memory)[offset : offset + MUTEX_BYTES].cast("I")
        self._mutex = ctypes.byref((ctypes.c_char * MUTEX_BYTES).from_buffer(memory, offset))
        self.latch: Latch = MutexLatch(memory, offset)
        #: Makes an inherited lock an ordinary one again.
        self.mend = partial(_libc.pthread_mutex_consistent, self._mutex)

    def holder(self) -> int:
        """The system's id of the thread that holds the lock, or 0. It may be out of date."""
        return self._words[_HOLDER_WORD] & _THREAD_ID_MASK

    def after_fork(self) -> None:
        if not self._is_shared:
            self.renew()

    def renew(self) -> bool:
        """Make the mutex new and free. Tells whether this system supports it."""
        assert _libc is not None
        attributes = ctypes.create_string_buffer(MUTEX_BYTES)
        return not (
            _libc.pthread_mutexattr_init(attributes)
            or _libc.pthread_mutexattr_setpshared(attributes, _PROCESS_SHARED)
            or _libc.pthread_mutexattr_setrobust(attributes, _ROBUST)
            or _libc.pthread_mutexattr_settype(attributes, _ERROR_CHECKING)
            or _libc.pthread_mutex_init(self._mutex, attributes)
        )


def _find_holder_word() -> int:
    """Which word of a mutex names its holder: that differs between C libraries. -1 if none does."""
    mutex = Mutex(mmap.mmap(-1, MUTEX_BYTES), 0)
    if not mutex.renew() or mutex.latch.acquire():
        return -1
    words = mutex._words.tolist()
    mutex.latch.release()
    return words.index(thread) if (thread := threading.get_native_id()) in words else -1


_HOLDER_WORD = _find_holder_word() if sys.platform == "linux" else -1
#: Whether new tables get a `Mutex`.
HAS_MUTEX = _HOLDER_WORD >= 0


def mutex_identity() -> int:
    """Equal in processes that can share a mutex: they lay it out and number their threads alike."""
    try:
        namespace = os.readlink("/proc/self/ns/pid")
    except OSError:
        namespace = ""
    return zlib.crc32(f"{namespace} {_HOLDER_WORD} {sys.maxsize}".encode())


class ThreadLock(Latch):
    """A lock among the threads of one process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holder = 0
        self.mend = lambda: None

    @property
    def latch(self) -> Latch:
        return self

    def holder(self) -> int:
        return self._holder

    def after_fork(self) -> None:
        self._lock, self._holder = threading.Lock(), 0

    def acquire(self) -> int:
        thread = threading.get_native_id()
        try:
            if not self._lock.acquire(False):
                return errno.EBUSY
        except BaseException:  # A signal handler ran just after the try: it may have succeeded.
            self._holder = self._holder or thread
            raise
        self._holder = thread
        return self._enter()

    def release(self) -> None:
        if self._holder == threading.get_native_id():
            self._leave()
            self._holder = 0
            self._lock.release()

    def _enter(self) -> int:
        return 0

    def _leave(self) -> None:
        pass


class FileLock(ThreadLock):
    """`flock` on a file of its own, for processes that cannot share a mutex, as on macOS."""

    def __init__(self, path: str, memory: mmap.mmap, offset: int) -> None:
        """The word at `offset` names the thread that holds the lock."""
        super().__init__()
        assert _libc is not None
        self._flock = _libc.flock
        self._path = path
        self._shared_holder = memoryview(memory)[offset : offset + 8].cast("Q")
        self._namespace = mutex_identity() << 32
        self._fd = _open_lock_file(path)
        weakref.finalize(self, os.close, self._fd).atexit = False

    def identity(self) -> int:
        """Equal in processes that lock the same file, which may have been deleted and made anew."""
        return os.fstat(self._fd).st_ino

    def holder(self) -> int:
        # The ids of another pid namespace keep their high bits, so they name no thread here.
        other = self._shared_holder[0]
        return self._holder or (other and other ^ self._namespace)

    def after_fork(self) -> None:
        """A child must not share its parent's `flock`."""
        super().after_fork()
        os.dup2(own := _open_lock_file(self._path), self._fd, inheritable=False)
        os.close(own)

    def _enter(self) -> int:
        if self._flock(self._fd, _FLOCK_TRY):
            self.release()
            return errno.EBUSY
        self._shared_holder[0] = self._holder ^ self._namespace
        return 0

    def _leave(self) -> None:
        if self._shared_holder[0] == self._holder ^ self._namespace:
            self._shared_holder[0] = 0
        self._flock(self._fd, _FLOCK_RELEASE)


Lock = Mutex | ThreadLock


def _open_lock_file(path: str) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
