cimport cython

from limitgate._core.results cimport decision_of
from limitgate._http.context cimport Context, open_context, open_context_in
from limitgate._http.guard cimport Guard
from limitgate.wsgi.bodies cimport Body, is_file
from limitgate.wsgi.environ cimport read_environ

cdef long NO_RESPONSE, _ANY_STATUS
cdef object DECISION, TEXT


@cython.final
cdef class Exchange:
    cdef readonly Context context
    cdef object _environ, _start_response, _write
    cdef tuple _head
    cdef bint _completes, _started

    cpdef object run(self, app, Guard guard, request=*)
    cdef object _turn_away(self, cause)
    cpdef object serve(self, app, bint may_answer=*)
    cdef _send_head(self)

    @cython.locals(code=long)
    cdef inline list _completed(self, status, list lines)
