from limitgate._core.view cimport RequestView
from limitgate._request.globs cimport Globs
from limitgate._request.networks cimport Networks
from limitgate._request.sources cimport Reader
from limitgate._request.trees cimport Exceptions, Tree

cdef long UNLISTED


cdef class Condition:
    cdef readonly object source, why, why_not

    cpdef bint holds(self, RequestView request) except -1
    cpdef bint surely_holds(self, RequestView request) except -1


cdef class Under(Condition):
    cdef Tree _tree
    cdef Exceptions _exceptions


cdef class Methods(Condition):
    cdef set _methods


cdef class From(Condition):
    cdef Networks _networks


cdef class Matches(Condition):
    cdef readonly Reader reader
    cdef readonly list patterns
    cdef Globs _any_case, _exact_case


cdef class Unless(Condition):
    cdef Condition _exception


cpdef list find_loosely(Globs globs, Reader reader, RequestView request)
