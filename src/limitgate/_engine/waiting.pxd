cimport cython

from limitgate._core.charges cimport Charge, Rule, Verdict, strictest
from limitgate._core.integers cimport i128
from limitgate._engine.limits cimport Limit
from limitgate._engine.reservation cimport Reservation

cdef long _FAST_BUCKET_US
cdef object queues, probe_for


@cython.final
cdef class Waiter:
    cdef Reservation _reservation
    cdef list _patience_us, _probed, _banning
    cdef dict _counters
    cdef object _clock, _watch, _number, _claims, _line, _arrived_us, _deadline_us

    @cython.locals(reservation=Reservation, charge=Charge, limit=Limit, wait_s=double)
    cdef _find_counters(self, timeout_s)

    @cython.locals(reservation=Reservation, attempt=Reservation, charge=Charge, rule=Rule)
    cdef Reservation _provisional(self)

    cdef list _outcome(self, list answers)

    @cython.locals(charge=Charge, verdict=Verdict, index=Py_ssize_t)
    cdef _conclude(self, list verdicts)


@cython.locals(size=i128, limit=i128)
cdef bint _is_fast_bucket(Rule rule) except -1
