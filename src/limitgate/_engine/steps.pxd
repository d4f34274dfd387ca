cimport cython

from limitgate._stores.base cimport Store


cpdef run_blocking(steps)


@cython.final
cdef class StoreCall:
    cdef Store _store
    cdef object _operation, _charges, _verdicts
    cdef bint _is_shielded
    cdef readonly object later

    cpdef block(self)
    cpdef list verdicts(self)
