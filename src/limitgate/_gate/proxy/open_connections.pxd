cimport cython

from limitgate._gate.proxy.connection cimport Inbound

cdef Py_ssize_t ACCEPTED, CONNECTION_LIMIT, CONNECTIONS, SHED


@cython.final
cdef class OpenConnections:
    cdef readonly set members
    cdef Py_ssize_t _limit
    cdef long long[::1] _words
    cdef object _uses_left, _guard, _held, _log_full, _next_round, _victims

    cpdef object admit(self, Inbound newcomer)
