cimport cython

from limitgate._http.context cimport Context, open_context, open_context_in
from limitgate.wsgi.environ cimport WsgiRequest

cdef object CONTEXT, DECISION, TEXT

cpdef object attributes_of(request)

@cython.locals(view=WsgiRequest)
cpdef WsgiRequest view_of(request)

cpdef object raw_of(request)
cpdef show(request, decision)


@cython.final
cdef class Exchange:
    cdef readonly Context context
    cdef public object response
    cdef object _request
    cdef bint _completes

    cdef _complete(self, error)
