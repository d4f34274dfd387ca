cimport cython

from limitgate._gate.proxy.batch cimport Batch, Job

cdef int _IN, _OUT, _FAILED
cdef Py_ssize_t _HIGH_WATER_BYTES, _LOW_WATER_BYTES
cdef object _AT_ONCE, _BEFORE_EOF, _READ_BYTES, _STREAM, _WRITING, SocketType


@cython.final
cdef class Poller:
    cdef Batch batch
    cdef object epoll
    cdef dict transports

    cpdef object adopt(self, fd, peer, protocol)

    @cython.locals(transport=SocketTransport)
    cpdef object _poll(self)


cdef class SocketTransport(Job):
    cdef Poller _poller
    cdef object _error, _fd, _flags, _peer, _protocol, _socket
    cdef bytearray _unsent
    cdef int _watched
    cdef bint _has_ended, _has_eof, _is_closing, _is_paused, _is_throttling, _is_eof_pending

    cdef object open(self, Poller poller, fd, peer, protocol)
    cpdef object write(self, bytes data)
    cpdef object close(self)
    cdef object handle(self, int events)

    @cython.locals(events=int)
    cdef object watch(self)

    cdef bint _reads(self) except -1
    cdef object _receive(self)
    cdef Py_ssize_t _send(self, data) except -1
    cdef object _send_eof(self)
    cdef object _end(self, error)
    cdef object _finish(self)
