cimport cython


@cython.final
cdef class Globs:
    cdef dict _targets, _exact, _patterns

    @cython.locals(head=Py_ssize_t, tail=Py_ssize_t, end=Py_ssize_t, by_ends=dict)
    cpdef list find(self, str text)


cdef bint _middle_fits(tuple pieces, str text, Py_ssize_t start, Py_ssize_t end) except -1
