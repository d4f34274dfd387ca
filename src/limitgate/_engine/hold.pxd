from limitgate._core.decision cimport decision_of
from limitgate._engine.reservation cimport Reservation


cdef class Hold:
    cdef Reservation _reservation
    cdef bint _is_async
    cdef object _raw, _settling, _waiter
    cdef readonly object decision

    cdef Hold _admitted(self)
    cdef _leave(self)
    cdef _send(self)
    cdef object _decide(self)
    cdef Reservation _entered(self)
