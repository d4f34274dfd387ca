cimport cython

from limitgate._core.native cimport monotonic
from limitgate._stores.remote cimport Wait


@cython.final
cdef class Connection:
    cdef object _socket, _reader
    cdef Wait _readable, _writable
    cdef readonly object close
    cdef public object pool
    cdef readonly double active_at
    cdef bytearray _unsent, _received
    cdef bint _is_waiting
    cdef object __weakref__

    cpdef write(self, bytes data)
    cpdef reply_or_wait(self, double timeout_s)
    cdef Py_ssize_t _send_some(self, data) except -1
    cdef bint _read(self) except -1
