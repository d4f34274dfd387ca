cimport cython

from limitgate._core.algorithms cimport FixedWindow
from limitgate._core.charges cimport Rule, Verdict
from limitgate._core.integers cimport i64, u64
from limitgate._stores.shm.operations cimport rank_of
from limitgate._stores.shm.table cimport Table

cdef i64 CLOCK_OFFSET, DEBTORS_END, DRAIN_SHIFT, _COUNTER_STAYS_US
cdef u64 _NOTE
cdef object xxh3_64_intdigest


@cython.final
cdef class Copy:
    cdef Table _table
    cdef i64 _account, _host_now, _offset
    cdef u64 _tag
    cdef readonly Rule rule
    cdef readonly bytes digest
    cdef readonly i64 now
    cdef public i64 behind_until, doubt_until, ticket
    cdef public bint has_news

    cpdef i64 seen_at(self) except? -1
    cpdef bint may_be_banned(self) except -1

    @cython.locals(until=i64, extra=i64, expires=i64)
    cpdef keep(self, Verdict counter, i64 at_least_until=*)

    @cython.locals(entry=i64)
    cdef i64 _find(self, u64 kind) except -1

    @cython.locals(now=i64)
    cdef _put(self, u64 tag, Verdict words, i64 expires, i64 rank)
