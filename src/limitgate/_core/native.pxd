cimport cython

from limitgate._core.integers cimport i64, u64

cpdef i64 now_us() noexcept
cpdef double monotonic() noexcept
cpdef object address_number(str address, bint is_ipv6)


cdef class Latch:
    cpdef int acquire(self) except -1
    cpdef release(self)


@cython.final
cdef class MutexLatch(Latch):
    cdef unsigned char[::1] _memory
    cdef void *_mutex
