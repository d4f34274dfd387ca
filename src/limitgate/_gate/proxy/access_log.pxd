cimport cython

from limitgate._core.integers cimport i64
from limitgate._gate.proxy.exchange cimport Exchange, GateRequest

cdef Py_ssize_t _BLOCK_BYTES, _MAX_PATH_CHARACTERS, _MAX_HOST_CHARACTERS


@cython.final
cdef class AccessLog:
    cdef readonly object writer
    cdef object _encode_into
    cdef bytearray _lines
    cdef i64 _epoch_us

    @cython.locals(request=GateRequest, host=str)
    cdef object add(self, Exchange exchange)
