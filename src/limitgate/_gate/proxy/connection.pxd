from limitgate._gate.proxy.batch cimport Batch, Job
from limitgate._gate.proxy.sockets cimport SocketTransport

cdef Py_ssize_t _MAX_UNREAD_BYTES


cdef class Connection(Job):
    cdef readonly Batch batch
    cdef public object transport, raw_transport
    cdef public bytes received
    cdef bytes _held
    cdef Py_ssize_t at
    cdef bint write_paused, _read_paused

    cdef object init_connection(self, Batch batch)
    cdef object wake(self)
    cdef bint has_input(self) except -1
    cdef object throttle(self)
    cdef object write(self, bytes data)
    cdef object flush_last(self)


cdef class Inbound(Connection):
    cdef readonly int state
    cdef public str peer
    cdef public double deadline

    cpdef object init_inbound(self, Batch batch, double deadline)
    cpdef bint attach(self, transport) except -1
    cpdef object set_peer(self, str address)
