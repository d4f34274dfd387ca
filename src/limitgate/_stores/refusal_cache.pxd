cimport cython

cimport limitgate._stores.shm.copies as copies
from limitgate._core.charges cimport Charge, Verdict
from limitgate._core.integers cimport i64
from limitgate._stores.remote cimport Item, Job
from limitgate._stores.shm.store cimport LocalStore
from limitgate._stores.shm.table cimport Table

cdef i64 _FRESH_US
cdef object NO_BAN, record


@cython.final
cdef class RefusalCache:
    cdef LocalStore _copies, _tallies
    cdef dict _digests

    cpdef note(self, Job job)
    cpdef list recall(self, list[Charge] charges)
    cpdef list _judge(self, Table table, list[Charge] charges, i64 now)
    cdef Verdict _refusal(self, Table table, Charge charge, i64 now)
