cimport cython

from limitgate._core.native cimport monotonic
from limitgate._stores.remote cimport Job, Wait

cdef object Future


@cython.final
cdef class Alarm:
    cdef object _loop, _close
    cdef Wait _watched
    cdef long long _fd
    cdef double _due
    cdef object __weakref__

    cdef set(self, Wait wait, ring)


@cython.final
cdef class LoopLane:
    cdef object loop, _perform, _steps, _futures
    cdef Alarm _alarm
    cdef list[Job] _jobs
    cdef Py_ssize_t _size

    cdef submit(self, Job job)
    cpdef _advance(self)
    cdef _deliver(self, error)
