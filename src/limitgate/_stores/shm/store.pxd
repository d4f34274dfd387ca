cimport cython

from limitgate._core.integers cimport i64
from limitgate._stores.base cimport Store
cimport limitgate._core.native as native
from limitgate._stores.shm.operations cimport decide
from limitgate._stores.shm.table cimport Table

cdef i64 CHECK_AT, RETIRED, STEP, _CHECK_US


@cython.final
cdef class LocalStore(Store):
    cdef readonly Table table
    cdef object _sharing, _size, _note_words, _timeout_s, _clock
    cdef object _log_eviction, _log_stall, _log_damage, _log_no_move

    @cython.locals(table=Table)
    cdef list _run(self, operation, items)

    cpdef list transact(self, operation, items)
    cpdef i64 now_us(self) except? -1
