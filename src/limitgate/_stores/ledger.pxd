cimport cython

cimport limitgate._core.algorithms as algorithms
from limitgate._core.algorithms cimport FixedWindow
from limitgate._core.charges cimport Ban, Counter, Rule, Verdict
from limitgate._core.integers cimport i64
from limitgate._stores.remote cimport Item

cdef Ban NO_BAN
cdef Counter _EMPTY
cdef int DECIDE, RAN, RESET, UNBAN


@cython.final
cdef class Copy:
    cdef readonly Rule rule
    cdef readonly bytes digest
    cdef readonly i64 now, next_version
    cdef public Counter counter, slots
    cdef public Ban ban
    cdef public list debts
    cdef public i64 seen_at, resets, until, state, version, doubted_at, owing_since
    cdef public bint is_heavy, owes_ban

    @cython.locals(refusal=Verdict)
    cpdef Verdict take_reply(self, int operation, Item item, i64 sent_at, i64 age_us)

    cpdef Verdict peek(self, i64 cost, bint heeds_ban=*)
    cdef Verdict _current(self)
    cdef _keep(self, Verdict verdict)
