"""The C library's lock, clock and reader of addresses. Compiled, `native.pyx` takes its place."""

import ctypes
import mmap
import os
import time
from collections.abc import Callable
from functools import partial
from socket import AF_INET, AF_INET6, inet_pton
from typing import Final

IS_COMPILED: Final[bool] = False

_libc = ctypes.PyDLL(None) if os.name == "posix" else None

# freezegun would replace the bare function, and so stop timeouts in this build alone.
monotonic: Final = partial(time.monotonic)


def now_us() -> int:
    return time.time_ns() // 1000


def address_number(address: str, is_ipv6: bool) -> int | None:
    """`None` for text that is anything but an address of that family."""
    try:
        return int.from_bytes(inet_pton(AF_INET6 if is_ipv6 else AF_INET, address))
    except (OSError, ValueError):
        return None


class Latch:
    """The part of a lock that each operation uses."""

    #: 0 or EOWNERDEAD once the lock is taken; anything else if it is busy.
    acquire: Callable[[], int]
    #: Does nothing if this thread does not hold the lock. If interrupted, it may be called again.
    release: Callable[[], object]


class MutexLatch(Latch):
    def __init__(self, memory: mmap.mmap, offset: int) -> None:
        assert _libc is not None
        mutex = ctypes.byref(ctypes.c_char.from_buffer(memory, offset))
        # These run no Python code, so no signal handler can raise between a call and its effect.
        self.acquire = partial(_libc.pthread_mutex_trylock, mutex)
        self.release = partial(_libc.pthread_mutex_unlock, mutex)
