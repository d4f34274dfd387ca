cimport cython

from limitgate._core.integers cimport i64
from limitgate._core.native cimport monotonic
from limitgate._stores.redis.connection cimport Connection

cdef double _SERVER_US_A_SECOND, _TRUSTED_FOR_S


@cython.final
cdef class Node:
    cdef readonly str name
    cdef public object address, failure
    cdef readonly double answered_at
    cdef public double _clock_start_us
    cdef double _retry_at, _grow_at
    cdef bint _may_block
    cdef object _dialer, _connections, _idle, _waiting, _opening

    cdef i64 time_at(self, double our_time_s) except? -1
    cpdef note_time(self, i64 now_us, double asked_at)
    cpdef Connection borrow(self)
    cpdef give_back(self, Connection connection)
    cdef _check_breaker(self)
    cdef _wake_waiters(self)

    @cython.locals(connection=Connection, idle_s=double)
    cdef Connection _reuse(self)
