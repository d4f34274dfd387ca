cimport cython

from limitgate._core.decision cimport decision_of
from limitgate._http.context cimport Context, open_context_in
from limitgate._http.guard cimport Guard
from limitgate.wsgi.bodies cimport Body, is_file
from limitgate.wsgi.environ cimport read_environ

cdef long NO_RESPONSE, _ANY_STATUS
cdef object CONTEXT, DECISION, END, Resumed, TEXT


@cython.final
cdef class Exchange:
    cdef readonly Context context
    cdef object _environ, _start_response, _write
    cdef tuple _head
    cdef bint _completes, _started, _has_sent

    cdef inline object run(self, app, Guard guard)
    cdef object _turn_away(self, cause)
    cdef object _serve(self, app, bint may_answer)
    cdef object _whole(self, body)
    cdef inline object _begun(self, body)
    cdef inline bint _must_watch(self) noexcept
    cdef send_head(self)

    @cython.locals(code=long)
    cdef inline list _completed(self, status, list lines)

    cdef pass_on(self, chunk)
    cdef fail(self)
    cdef end(self, long status)


@cython.final
cdef class Stream(Body):
    cdef Exchange _exchange


cdef class Guarded:
    cdef public object app
    cdef public Guard _guard
    cdef public bint _is_hooked
