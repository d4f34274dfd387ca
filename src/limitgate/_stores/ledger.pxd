cimport cython

from limitgate._core.charges cimport Ban, Rule, Verdict
from limitgate._core.integers cimport i64
from limitgate._core.native cimport monotonic
from limitgate._stores.remote cimport Item, Job
from limitgate._stores.shm.copies cimport Copy
from limitgate._stores.shm.store cimport LocalStore
from limitgate._stores.shm.table cimport Table

cdef Ban NO_BAN
cdef int BAN, DECIDE, RAN, RESET, SETTLE
cdef i64 CLOCK_OFFSET, DEBTORS_END, DEBTORS_START, NEVER, _MOST_JOBS_A_LOCK


@cython.final
cdef class Ledger:
    cdef public str on_store_error
    cdef LocalStore _copies
    cdef dict _rules

    @cython.locals(table=Table)
    cpdef bint has_debts(self) except -1

    @cython.locals(job=Job, item=Item, now_s=double)
    cpdef list sendable(self, list jobs)

    cpdef list conclude(self, list jobs)

    @cython.locals(job=Job, item=Item, copy=Copy, is_complete=bint)
    cpdef list _conclude(self, Table table, list jobs, i64 now)


@cython.locals(verdict=Verdict)
cdef bint _is_refused(Job job) except -1

@cython.locals(item=Item, index=Py_ssize_t, verdict=Verdict)
cdef _undo_refused(Job job, list undoing)

@cython.locals(now=i64, figures=Verdict, ours=Verdict)
cdef Verdict _take_in(Copy copy, Job job, Item item, Verdict theirs)

cdef bint _is_before(i64 reply_us, i64 mark_us, Job job) except -1
cdef i64 _age_us(Job job) except? -1
