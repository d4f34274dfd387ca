cimport cython

cdef object IPV6
cdef long _UNLISTED


@cython.final
cdef class _Prefixes:
    cdef object shift
    cdef readonly dict ranks


@cython.final
cdef class Networks:
    cdef list _ipv4, _ipv6

    @cython.locals(prefixes=_Prefixes, lowest=long)
    cpdef long rank(self, number) except? -1
