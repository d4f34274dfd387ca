cimport cython

from limitgate._core.charges cimport Charge, Rule, Verdict, strictest
from limitgate._core.integers cimport i64
from limitgate._engine.limits cimport Limit
from limitgate._engine.reservation cimport Reservation

cdef double _FAST_BUCKET_US, _LONGEST_US
cdef object queues, lease_rule


@cython.final
cdef class Waiter:
    cdef Reservation _reservation
    cdef list _verdicts, _probed
    cdef object _clock, _timeout_s, _hook, _number, _leases, _booked_us

    @cython.locals(charge=Charge, rule=Rule)
    cdef object _attempt(self)

    cdef _take(self, list answers)

    @cython.locals(charge=Charge, verdict=Verdict)
    cdef _conclude(self)

    @cython.locals(wait_s=double)
    cpdef i64 _patience_us(self, Py_ssize_t index) except -1


cdef bint _is_fast_bucket(Rule rule) except -1
