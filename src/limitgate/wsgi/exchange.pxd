cimport cython

from limitgate._core.decision cimport decision_of
from limitgate._core.integers cimport i64
from limitgate._http.context cimport Context, open_context_in
from limitgate._http.guard cimport Guard
from limitgate.wsgi.environ cimport read_environ

cdef long NO_RESPONSE, _ANY_STATUS
cdef object _END, CONTEXT, DECISION, TEXT


cdef class Body:
    cdef readonly Context context
    cdef object _chunks, _rest, _close
    cdef i64 _unsent
    cdef bint _completes
    cdef object __weakref__

    cdef _wrap(self, chunks)
    cdef object take(self)
    cpdef close(self)
    cdef pass_on(self, chunk)
    cpdef end(self, long status)


@cython.final
cdef class Exchange(Body):
    cdef object _environ, _start_response, _write, _first
    cdef object _status, _lines, _exc_info
    cdef bint _started, _has_sent, _is_a_file

    cdef inline fill(self, environ, start_response, bint takes_over)
    cdef inline object run(self, app, Guard guard)
    cdef inline object _serve(self, app)
    cdef object _begin(self, body)
    cdef object _begin_anew(self, raised)
    cdef object _file(self, body, bint holds_slots)
    cdef _fail(self)
    cdef _send_head(self)
    cdef inline bint _is_file(self, body) except -1


cdef class Guarded:
    cdef public object app
    cdef public Guard _guard
    cdef public bint _is_hooked


@cython.locals(exchange=Exchange)
cdef inline Exchange _exchange(environ, start_response)
