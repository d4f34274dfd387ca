cimport cython

from limitgate._core.view cimport RequestView
from limitgate._request.networks cimport Networks
from limitgate._request.sources cimport Reader

cdef long UNLISTED


@cython.final
cdef class Lists:
    cdef Networks _networks
    cdef list _listed

    @cython.locals(reader=Reader, first=long, ranks=dict)
    cpdef long first_sure(self, RequestView request) except? -1

    @cython.locals(reader=Reader)
    cpdef bint may_include(self, RequestView request) except -1
