cimport cython

from limitgate._gate.http1.bodies cimport Body, body_of
from limitgate._gate.http1.fields cimport as_block
from limitgate._gate.http1.heads cimport RequestHead, RequestLine
from limitgate._gate.http1.scanning cimport has_head
from limitgate._gate.proxy.timeouts cimport TimedConnection
from limitgate._gate.proxy.exchange cimport Exchange
from limitgate._http.responses cimport Reply

cdef int IDLE, READING_HEAD, DECIDING, FORWARDED, SETTLING, STREAMING, FINISHING, CLOSING
cdef Py_ssize_t CHUNKED, _MAX_DROPPED_BYTES, _MIN_PROGRESS_BYTES, _MAX_STEPS_PER_TURN
cdef dict _STATUS_LINES


cdef class ClientConnection(TimedConnection):
    cdef Py_ssize_t _progress_bytes, _searched_bytes
    cdef bytes _withheld

    cpdef object serve(self, Exchange exchange)
    cdef Reply refusal(self, Exchange exchange)
    cdef object admit(self, Exchange exchange)
    cdef bint relay(self, Exchange exchange) except -1

    @cython.locals(status_line=str)
    cdef bytes serialize(self, Exchange exchange, Reply reply)

    cdef bint _step(self) except -1
    cdef bint _read_upload(self, Exchange exchange) except -1
    cdef bint _read_between_exchanges(self) except -1
    cdef object _begin_exchange(self, bytes data, Py_ssize_t start)
    cdef Exchange _open_exchange(self, RequestLine line, RequestHead head)

    @cython.locals(end=Py_ssize_t)
    cdef bytes read_body(self, Body body)

    cdef str connection_lines(self, Exchange exchange)
    cpdef object reply(self, Exchange exchange, Reply reply)
    cdef object withhold(self, Exchange exchange, bytes data, int state)
    cdef object _write_withheld(self)
