"""The C library's lock, clock and reader of addresses, as in `native.py`."""

cimport cpython.time
from cpython.unicode cimport PyUnicode_DATA
from libc.errno cimport EBUSY
from libc.string cimport strlen
from posix.time cimport CLOCK_REALTIME, clock_gettime, timespec

cdef extern from "<pthread.h>":
    ctypedef struct pthread_mutex_t:
        pass
    int pthread_mutex_trylock(pthread_mutex_t *mutex)
    int pthread_mutex_unlock(pthread_mutex_t *mutex)

cdef extern from "<arpa/inet.h>":
    enum: AF_INET, AF_INET6
    int inet_pton(int family, const char *text, void *packed)
    unsigned int ntohl(unsigned int word)

cdef extern from "Python.h":
    bint PyUnicode_IS_ASCII(text)

cdef extern from *:
    """
    #if defined(__aarch64__)
    #define cpu_pause() __asm__ volatile("isb")
    #elif defined(__x86_64__)
    #define cpu_pause() __asm__ volatile("pause")
    #else
    #define cpu_pause() __asm__ volatile("")
    #endif
    """
    void cpu_pause()

IS_COMPILED = True

# A holder needs a fraction of a microsecond, and these last about ten times as long.
cdef enum:
    TRIES = 60
    PAUSES_A_TRY = 4


cpdef i64 now_us() noexcept:
    cdef timespec now
    clock_gettime(CLOCK_REALTIME, &now)
    return now.tv_sec * 1_000_000 + now.tv_nsec // 1000


cpdef double monotonic() noexcept:
    return cpython.time.monotonic()


cpdef object address_number(str address, bint is_ipv6):
    cdef unsigned int[4] words
    if not address or not PyUnicode_IS_ASCII(address):
        return None
    cdef const char *text = <const char *>PyUnicode_DATA(address)
    if strlen(text) != len(address):
        return None
    if inet_pton(AF_INET6 if is_ipv6 else AF_INET, text, words) != 1:
        return None
    if not is_ipv6:
        return ntohl(words[0])
    high = <u64>ntohl(words[0]) << 32 | ntohl(words[1])
    low = <u64>ntohl(words[2]) << 32 | ntohl(words[3])
    return <object>high << 64 | <object>low


cdef class Latch:
    cpdef int acquire(self) except -1:
        raise NotImplementedError

    cpdef release(self):
        raise NotImplementedError


cdef class MutexLatch(Latch):
    def __init__(self, memory, offset):
        self._memory = memory
        self._mutex = &self._memory[offset]

    cpdef int acquire(self) except -1:
        cdef int status
        for _ in range(TRIES):
            status = pthread_mutex_trylock(<pthread_mutex_t *>self._mutex)
            if status != EBUSY:
                break
            for _pause in range(PAUSES_A_TRY):
                cpu_pause()
        return status

    cpdef release(self):
        pthread_mutex_unlock(<pthread_mutex_t *>self._mutex)
