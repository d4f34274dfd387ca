from limitgate._gate.http1.bodies cimport Body
from limitgate._gate.proxy.connection cimport Inbound
from limitgate._gate.proxy.exchange cimport Exchange
from limitgate._gate.proxy.service cimport Service

cdef int NEW, IDLE, READING_HEAD, FORWARDED, STREAMING, FINISHING, CLOSING
cdef double _LINGER_S, _HALF_CLOSED_S


cdef class TimedConnection(Inbound):
    cdef Service service
    cdef readonly Exchange exchange
    cdef Body body
    cdef public bint keep_alive
    cdef bint may_send_more, _half_closed, _is_lost
    cdef Py_ssize_t _unsent_bytes

    cdef object prepare(self)
    cdef object on_upstream_timeout(self, Exchange exchange)
    cdef bint _outlasts_client(self) except -1
    cdef object _forget(self)
    cdef bint has_left(self) except -1
    cdef object end_exchange(self, int state)
    cdef object close(self)
    cdef object renew_deadline(self)
