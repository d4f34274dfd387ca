cimport cython

from limitgate._core.charges cimport Charge, Rule, Verdict, strictest
from limitgate._engine.limits cimport Limit
from limitgate._engine.reservation cimport Reservation


cdef class Waiter:
    cdef readonly Reservation _reservation
    cdef object _now_s, _reach, _deadline, _pause_s
    cdef public object sleep, has_left

    @cython.locals(reservation=Reservation, limit=Limit, charge=Charge, rule=Rule, index=Py_ssize_t)
    cpdef line_up(self)

    cpdef object pause_s(self)
    cpdef end(self, is_there)

    @cython.locals(reservation=Reservation, verdict=Verdict)
    cpdef _close(self, is_there)
