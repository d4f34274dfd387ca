cimport cython

from limitgate._core.callbacks cimport ask
from limitgate._core.view cimport RequestView
cimport limitgate._request.paths as paths
from limitgate._request.clients cimport Clients
from limitgate._request.encoding cimport encode, is_missing
from limitgate._request.sources cimport Reader

cdef char _COLON


cdef class KeySource:
    cpdef bytes read(self, RequestView request)
    cpdef bytes encode(self, key)
    cpdef bytes given(self, RequestView request, key)


@cython.final
cdef class Address(KeySource):
    cdef Clients _clients


@cython.final
cdef class Value(KeySource):
    cdef Reader _reader


cdef class Path(KeySource):
    pass


cdef class Everyone(KeySource):
    pass


@cython.final
cdef class Function(KeySource):
    cdef object _function


cdef class Combined(KeySource):
    cdef list[KeySource] _parts
