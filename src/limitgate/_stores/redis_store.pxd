cimport cython

from limitgate._core.integers cimport i64
from limitgate._stores.base cimport Store
from limitgate._stores.batcher cimport Batcher
from limitgate._stores.fallback cimport Fallback
from limitgate._stores.refusal_cache cimport RefusalCache
from limitgate._stores.remote cimport Job
from limitgate._stores.shm.operations cimport record
from limitgate._stores.shm.store cimport LocalStore
from limitgate._stores.shm.table cimport Table

cdef int DECIDE


cdef class RedisStore(Store):
    cdef readonly object remote, pipeline
    cdef readonly Fallback _fallback
    cdef Batcher _batcher
    cdef RefusalCache _refusals
    cdef readonly object _copies, _watcher


@cython.final
cdef class _Pipeline:
    cdef Fallback _fallback
    cdef LocalStore _tallies
    cdef RefusalCache _refusals
    cdef object _perform, _watcher
    cdef bint _needs_watching

    cdef list _conclude(self, list[Job] jobs)


cpdef list _tally(Table table, list[Job] jobs, i64 now)
