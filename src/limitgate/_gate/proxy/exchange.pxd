cimport cython

from limitgate._core.charges cimport Verdict
from limitgate._core.integers cimport i64
from limitgate._core.native cimport monotonic
from limitgate._core.view cimport RequestView
from limitgate._engine.limits cimport Limit
from limitgate._gate.http1.heads cimport RequestHead, RequestLine
from limitgate._gate.proxy.connection cimport Connection
from limitgate._http.context cimport Context
from limitgate._http.guard cimport Guard
from limitgate._http.headers cimport Style
from limitgate._http.responses cimport Reply

cdef Style TEXT
cdef int CLIENT_LEFT
cdef object NO_RESPONSE

cdef str _as_utf8(str sent)


cdef class GateRequest(RequestView):
    cdef RequestLine _line
    cdef RequestHead _head

    cdef object read(self, RequestLine line, RequestHead head, str peer)


@cython.final
cdef class Exchange:
    cdef RequestLine line
    cdef RequestHead head
    cdef readonly GateRequest request
    cdef i64 began_us
    cdef int status
    cdef bint is_long_lived
    cdef object upload, meter
    cdef Guard _guard
    cdef Context _context
    cdef object endpoint, _cause, _steps, _deciding, _settling

    cdef object open(self, Guard guard, RequestLine line, RequestHead head, str peer)
    cpdef bint is_waiting(self) except -1
    cdef object decide(self, Connection waiter)
    cdef bint is_deciding(self) noexcept
    cdef bint is_admitted(self) noexcept
    cdef object _stop_deciding(self)
    cdef Reply refusal(self)
    cdef bint reads_response_lines(self) except -1
    cdef list complete(self, status, list lines, bint has_ended)
    cdef object drop_upload(self)
    cdef object release(self)
    cdef object start_settling(self, Connection waiter)
    cdef object end(self)
    cdef bint holds_slots(self) except -1
    cdef object note_body_sent(self)
    cdef i64 age_us(self) except? -1
    cdef int final_status(self) except? -1
