cimport cython


@cython.final
cdef class Networks:
    cdef list _cuts, _ranks

    @cython.locals(low=Py_ssize_t, high=Py_ssize_t, middle=Py_ssize_t)
    cpdef long rank(self, number) except? -1
