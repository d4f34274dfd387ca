cimport cython


@cython.final
cdef class Networks:
    cdef list _cuts, _ranks

    cpdef long rank(self, number) except? -1
