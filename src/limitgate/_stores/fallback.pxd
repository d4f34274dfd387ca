cimport cython

cimport limitgate._stores.shm.copies as copies
from limitgate._core.charges cimport Rule, Verdict, strictest
from limitgate._core.integers cimport i64
from limitgate._core.native cimport monotonic
from limitgate._stores.ledger cimport Copy
from limitgate._stores.remote cimport Item, Job
from limitgate._stores.shm.store cimport LocalStore
from limitgate._stores.shm.table cimport Table

cdef int DECIDE, PEEK, RAN, SETTLE
cdef i64 CLOCK_OFFSET, OWED_AT, PAID_AT, VERSION, _MOST_JOBS_A_LOCK


@cython.final
cdef class Fallback:
    cdef public str on_store_error
    cdef readonly dict rules
    cdef LocalStore _store
    cdef tuple _idle_at

    cpdef bint has_debts(self) except -1

    @cython.locals(version=i64)
    cpdef list sendable(self, list[Job] jobs, list payments)

    cpdef list conclude(self, list[Job] jobs)
    cdef list _in_steps(self, operation, list items)

    @cython.locals(age_us=i64)
    cpdef list _conclude(self, Table table, list[Job] jobs, i64 now)


cpdef bint has_run(Job job) except -1

@cython.locals(item=Item, verdict=Verdict)
cdef _undo_refused(Job job, list undoing)
