cimport cython

from limitgate._core.view cimport RequestView
from limitgate._request.networks cimport Networks
from limitgate._request.sources cimport Reader

cdef long UNLISTED


@cython.final
cdef class _Listed:
    cdef readonly Reader reader
    cdef readonly dict ranks


@cython.final
cdef class Lists:
    cdef Networks _networks
    cdef list _listed

    @cython.locals(listed=_Listed, first=long, rank=long)
    cpdef long first_sure(self, RequestView request) except? -1

    @cython.locals(listed=_Listed)
    cpdef bint may_include(self, RequestView request) except -1
