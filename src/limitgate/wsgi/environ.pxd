cimport cython

from limitgate._core.view cimport RequestView


@cython.final
cdef class WsgiRequest(RequestView):
    pass


@cython.locals(request=WsgiRequest, path=str)
cpdef WsgiRequest read_environ(environ)
