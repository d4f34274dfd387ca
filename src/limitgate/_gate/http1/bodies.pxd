from limitgate._core.integers cimport i64
from limitgate._gate.http1.scanning cimport skip

cdef i64 CHUNKED, UNDECLARED
cdef int _SIZE, _END_OF_DATA, _TRAILER


cdef class Body:
    cdef bint done

    cdef tuple take(self, bytes data, Py_ssize_t at)
    cdef bytes at_close(self)
    cdef bytes resume(self, bytes content)


cpdef Body body_of(i64 length, bint send_chunks)
cdef bytes _chunk(bytes content)


cdef class _Counted(Body):
    cdef i64 _left


cdef class _UntilClose(Body):
    cdef bint _send_chunks


cdef class _Chunked(Body):
    cdef i64 _left
    cdef bytes _line
    cdef int _next_line
    cdef bint _send_chunks

    cdef _read_line(self, bytes line)


cdef class Filtered(Body):
    cdef Body _inner
    cdef object _change
    cdef bint _send_chunks
