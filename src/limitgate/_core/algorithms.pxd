cimport cython

from limitgate._core.charges cimport Algorithm, Ban, Rule, Verdict
from limitgate._core.integers cimport i64, i128

cdef i64 MAX_COUNT, NEVER

cdef i128 ceil_div(i128 dividend, i128 divisor) except? -1


cdef class FixedWindow(Algorithm):
    @cython.locals(start=i64, count=i64, passed=i128, room=i64)
    cpdef step(self, Verdict verdict, i64 cost)


cdef class CalendarWindow(FixedWindow):
    cdef readonly object calendar

    @cython.locals(start=i64, end=i64, wait=i64)
    cpdef step(self, Verdict verdict, i64 cost)


cdef class TwoWindows(Algorithm):
    pass


cdef class SlidingWindow(TwoWindows):
    @cython.locals(
        count=i64, previous=i64, drain=i128, left=i128, excess=i128, whole=i128, fading=i128
    )
    cpdef step(self, Verdict verdict, i64 cost)


cdef class Concurrency(TwoWindows):
    @cython.locals(reset=i64)
    cpdef step(self, Verdict verdict, i64 cost)


cdef class TokenBucket(Algorithm):
    cpdef i64 largest_cost(self, Rule rule) except? -1

    @cython.locals(window=i128, drain=i128, room=i128, lack=i128)
    cpdef step(self, Verdict verdict, i64 cost)

    @cython.locals(window=i128, refill=i128)
    cpdef i128 expiry(self, Verdict verdict) except? -1

    @cython.locals(window=i128, elapsed=i128, unpaid=i128, lacking=i128)
    cpdef refund(self, Verdict verdict, i64 amount, Verdict charged)


cdef class LeakyBucket(TokenBucket):
    pass


cpdef peek(Verdict verdict, i64 cost, Ban ban)
cpdef step_with_ban(Verdict verdict, i64 cost, Ban ban)
cpdef bint is_in_force(Ban ban, Rule rule, i64 now) except -1
cpdef bint settle(Verdict verdict, i64 change, Verdict charged) except -1
