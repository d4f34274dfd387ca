from limitgate._core.integers cimport i64

cdef i64 CHUNKED, UNDECLARED


cdef class Body:
    cdef bint done

    cdef tuple take(self, bytes data, Py_ssize_t at)
    cdef bytes at_close(self)


cpdef Body body_of(i64 length, bint send_chunks)
cdef bytes _chunk(bytes content)


cdef class _Counted(Body):
    cdef i64 _left

    cdef tuple take(self, bytes data, Py_ssize_t at)


cdef class _UntilClose(Body):
    cdef bint _send_chunks

    cdef tuple take(self, bytes data, Py_ssize_t at)
    cdef bytes at_close(self)


cdef class _Chunked(Body):
    cdef object _decoded, _parser
    cdef bint _send_chunks

    cdef tuple take(self, bytes data, Py_ssize_t at)
