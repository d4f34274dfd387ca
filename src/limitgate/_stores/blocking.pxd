from limitgate._stores.remote cimport Wait

cdef bint _HAS_POLL

cpdef run_blocking(steps)
cpdef block(Wait wait)
