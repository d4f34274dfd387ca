cimport cython

from limitgate._core.integers cimport i64, i128, u64

cdef i64 _NEVER


cdef class Algorithm:
    cdef readonly str name
    cdef readonly int code
    cdef readonly bint holds_slot

    cpdef step(self, Verdict verdict, i64 cost)
    cpdef refund(self, Verdict verdict, i64 amount, Verdict charged)


@cython.final
cdef class Rule:
    cdef readonly object name
    cdef readonly str label
    cdef readonly Algorithm algorithm
    cdef readonly i64 limit, size, window_us
    cdef public i64 ban_us, max_wait_us
    cdef public bint shadow
    cdef public object refusal
    cdef tuple limit_line

    cpdef Rule resized(self, i64 limit, i64 size)


cdef class Charge:
    cdef public Rule rule
    cdef public bytes key
    cdef public i64 cost


@cython.final
cdef class Correction(Charge):
    cdef public Verdict charged


@cython.final
cdef class Ban:
    cdef readonly i64 end_us
    cdef readonly bint is_imposed


@cython.final
cdef class Verdict:
    cdef public Rule rule
    cdef public i64 now_us, stamp, count, extra, drain, resets, remaining, reset_us, wait_us
    cdef public bint allowed, from_fallback
    cdef public i64 account, entry
    cdef public u64 tag

    cpdef void admit(self, i64 remaining, i128 reset_us) noexcept
    cpdef refuse(self, i128 wait_us, i64 remaining, i128 reset_us)
    cpdef bint refuses(self) noexcept
    cpdef Verdict counter(self)


@cython.locals(best=Verdict, each=Verdict)
cpdef Verdict strictest(list verdicts)
cpdef bint is_stricter(Verdict one, Verdict other) except -1
