cimport cython

from limitgate._engine.fair_share.sampler cimport Sampler
from limitgate._engine.fair_share.ticket cimport Ticket

cdef Py_ssize_t _YOUNG, _OLD, _GENERATION, _GENERATION_AT, _IN_FLIGHT, _WAITING, _BACKLOGGED_UNTIL
cdef Py_ssize_t _DELAY, _ALLOWED, _ROW_IN_FLIGHT, _ROW_WAITING
cdef double _LATE


@cython.final
cdef class Slots:
    cdef readonly Sampler sampler
    cdef readonly object queue, _secret
    cdef public list woken
    cdef double[::1] _cells, _rows, _last_keys, _usage
    cdef Py_ssize_t _row

    cpdef arrive(self, Ticket ticket, double waited_s, double now)
    cpdef answer(self, Ticket ticket, bint has_failed, double now)
    cpdef end(self, Ticket ticket, double now)
    cpdef bint is_backlogged(self, double now) except -1
    cdef bint _has_room(self, Ticket ticket, double now) except -1
    cdef bint _is_late(self, Ticket ticket, double waited_s, double now) except -1
    cdef _admit(self, Ticket ticket, double now)
    cdef _release(self, Ticket ticket, double now)
    cdef _count(self, Py_ssize_t total, Py_ssize_t own, double change)
