cimport cython

from limitgate._core.charges cimport Charge
from limitgate._core.native cimport Latch, monotonic
from limitgate._engine.fair_share.slots cimport Slots
from limitgate._engine.fair_share.ticket cimport Ticket


@cython.final
cdef class Backend:
    cdef readonly object region
    cdef readonly Slots slots
    cdef double check_at
    cdef Latch _latch
    cdef object __weakref__

    cdef double lock(self) except? -1
    cdef unlock(self)


@cython.final
cdef class FairShare:
    cdef readonly Backend backend
    cdef object _identity, _limit, _max_wait_s, _is_shadow

    cpdef Claim claim(self, Charge charge)


@cython.final
cdef class Claim(Ticket):
    cdef readonly Backend backend
    cdef readonly object charge

    cpdef bint is_new(self) except -1
    cpdef bint arrive(self, double waited_s) except -1
    cpdef report(self, long status, bint has_ended)
