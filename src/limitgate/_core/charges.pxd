cimport cython

from limitgate._core.integers cimport i64, i128, u64

cdef i64 _NEVER
cdef Ban _NO_BAN


cdef class Algorithm:
    cdef readonly str name
    cdef readonly int code
    cdef readonly bint holds_slot

    cpdef step(self, Verdict verdict, i64 cost)
    cpdef i128 expiry(self, Verdict verdict) except? -1
    cpdef refund(self, Verdict verdict, i64 amount, Verdict charged)


@cython.final
cdef class Rule:
    cdef readonly object name, shown_size
    cdef readonly str label
    cdef readonly Algorithm algorithm
    cdef readonly i64 limit, size, window_us
    cdef public i64 ban_us, max_wait_us
    cdef public bint shadow, is_provisional, is_repeated
    cdef public object refusal
    cdef tuple limit_line

    cpdef Rule resized(self, i64 limit, i64 size)


@cython.no_gc
cdef class Charge:
    cdef public Rule rule
    cdef public bytes key
    cdef public i64 cost


@cython.final
@cython.no_gc
cdef class Correction(Charge):
    cdef public Verdict charged


@cython.final
cdef class Ban:
    cdef readonly i64 end_us
    cdef readonly bint is_imposed


# The fields of `Verdict` and `Row` are here too: Cython reuses freed objects of one size only.
@cython.no_gc
cdef class Counter:
    cdef public i64 stamp, count, extra, drain
    cdef public Rule rule
    cdef public Ban ban
    cdef public i64 now_us, resets, remaining, reset_us, wait_us
    cdef public bint allowed
    cdef readonly i64 account, entry
    cdef readonly u64 tag, side_tag

    cpdef Verdict at(self, Rule rule, i64 now_us)


@cython.no_gc
cdef class Verdict(Counter):
    cpdef void admit(self, i64 remaining, i128 reset_us) noexcept
    cpdef refuse(self, i128 wait_us, i64 remaining, i128 reset_us)
    cpdef bint refuses(self) noexcept
    cpdef Verdict counter(self)


cpdef Verdict strictest(list[Verdict] verdicts)
cpdef bint is_stricter(Verdict one, Verdict other) except -1
