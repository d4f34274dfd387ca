cimport cython

from limitgate._core.integers cimport i64
from limitgate._gate.proxy.access_log cimport AccessLog
from limitgate._gate.proxy.batch cimport Batch
from limitgate._gate.proxy.exchange cimport Exchange
from limitgate._http.guard cimport Guard

cdef tuple BOUNDS_US
cdef Py_ssize_t LATENCY_BUCKETS, LATENCY_SUM_US


@cython.final
cdef class Service:
    cdef readonly object connections, options, scores, pool
    cdef readonly AccessLog access_log
    cdef readonly Batch batch
    cdef readonly Guard guard
    cdef readonly double now
    cdef public bint draining
    cdef bint has_tls
    cdef double head_timeout_s, idle_timeout_s, upstream_timeout_s
    cdef str date_line
    cdef long long[::1] _words

    cdef object record(self, Exchange exchange)

    @cython.locals(bound_us=i64)
    cpdef object record_latency(self, i64 latency_us)
