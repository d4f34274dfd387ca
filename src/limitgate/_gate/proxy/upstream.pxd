cimport cython

from limitgate._gate.proxy.connection cimport Connection

cdef Py_ssize_t _MAX_KEPT_BYTES


@cython.final
cdef class Endpoint:
    cdef readonly object backend, position, address
    cdef readonly list idle
    cdef public bint is_listed, is_up
    cdef public long errors, failures, in_flight
    cdef public object check, probe, probe_at


cdef class Upstream(Connection):
    cdef readonly Endpoint endpoint
    cdef Connection client
    cdef bytes request
    cdef public object connecting
    cdef bint is_open, is_reused, is_undelivered
    cdef readonly double idle_since
    cdef int end_status
    cdef str fault

    cdef object reuse(self, Connection client, bytes request)
    cdef object write_body(self, bytes content)
    cdef bint is_reusable(self) except -1
    cdef object close(self)
