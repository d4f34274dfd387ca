cimport cython

from limitgate._core.view cimport RequestView, bare_host, only, unquoted
from limitgate._request.paths cimport parameter
from limitgate._request.trees cimport Node, Tree


@cython.final
cdef class Watch:
    cdef object _label, _listeners
    cdef long _doubt
    cdef readonly bint is_found
    cdef public object remark

    cpdef note(self, bint is_found, long doubt)


cdef class Reader:
    cdef readonly str name, label
    cdef public Watch watch

    cpdef list values(self, RequestView request)
    cpdef list sure_values(self, RequestView request)
    cpdef object key(self, RequestView request)
    cpdef object normal(self, value)


cdef class Header(Reader):
    pass


cdef class Credentials(Header):
    pass


cdef class Argument(Reader):
    pass


cdef class Cookie(Reader):
    pass


cdef class Host(Reader):
    pass


cdef class Method(Reader):
    pass


cdef class Parameter(Reader):
    cdef Tree _tree
    cdef list _positions

    @cython.locals(node=Node, first=Py_ssize_t, mark=Py_ssize_t)
    cdef Py_ssize_t _position_in(self, str path) except? -1


cdef object _as_written(value)
