cimport cython

from limitgate._core.view cimport RequestView

cdef dict _variables


@cython.final
cdef class WsgiRequest(RequestView):
    pass


cdef str _variable_for(str header)

@cython.locals(request=WsgiRequest)
cpdef WsgiRequest read_environ(environ)
