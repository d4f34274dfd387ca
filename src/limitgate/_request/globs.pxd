cimport cython


@cython.final
cdef class _Glob:
    cdef list middle
    cdef object target

    @cython.locals(piece=str)
    cdef bint fits(self, str text, Py_ssize_t start, Py_ssize_t end) except -1


@cython.final
cdef class _Shape:
    cdef Py_ssize_t head, tail
    cdef readonly dict by_ends


@cython.final
cdef class Globs:
    cdef dict _targets, _exact, _by_lengths
    cdef list _shapes

    @cython.locals(shape=_Shape, end=Py_ssize_t, globs=list, glob=_Glob)
    cpdef list find(self, str text)
