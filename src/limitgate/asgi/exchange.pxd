cimport cython

from limitgate._core.results cimport decision_of
from limitgate._http.context cimport Context, open_context, open_context_in
from limitgate._http.guard cimport Guard
from limitgate.asgi.messages cimport count_down, read_scope

cdef frozenset STARTS
cdef long NO_RESPONSE
cdef object LOWER_BYTES


@cython.final
cdef class Exchange:
    cdef readonly Context context
    cdef object _receive, _send, _listener, _offered_in
    cdef bint _completes, _is_socket, _started
    cdef object __weakref__

    cpdef object show(self, scope)
    cpdef object start(self, app, scope, send, Guard guard, request=*)
    cdef inline object _call(self, app, scope, send)
    cpdef tuple close(self, bint has_failed)
    cpdef object pass_on(self, message)
    cdef inline object _begin(self, start)
