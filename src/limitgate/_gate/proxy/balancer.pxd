cimport cython

from limitgate._gate.proxy.connection cimport Connection
from limitgate._gate.proxy.upstream cimport Endpoint, Upstream


cdef class Balancer:
    cdef list listed, _usable
    cdef Py_ssize_t _turn
    cdef public double now
    cdef public str host
    cdef public bint replaces_host

    cdef str host_for(self, str sent)

    @cython.locals(upstream=Upstream)
    cdef Upstream send(self, Connection client, bytes request, bint may_reuse)

    cdef object keep(self, Upstream upstream)
    cdef object drop(self, Upstream upstream, bint is_tunnel)
    cdef Endpoint _least_busy(self, list[Endpoint] usable)
