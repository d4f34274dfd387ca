cimport cython

from limitgate._core.charges cimport Charge
from limitgate._core.integers cimport i64
from limitgate._engine.limits cimport Limit
from limitgate._engine.reservation cimport Reservation
from limitgate._gate.proxy.exchange cimport Exchange, GateRequest

cdef Py_ssize_t _BLOCK_BYTES, _MAX_PATH_CHARACTERS, _MAX_HOST_CHARACTERS, _MAX_LISTED


@cython.final
cdef class AccessLog:
    cdef readonly object writer
    cdef object _encode_into
    cdef bytearray _lines
    cdef i64 _epoch_us

    cdef object add(self, Exchange exchange)


@cython.locals(limit=Limit)
cdef _add_charges(entry, Exchange exchange)
cdef str _fingerprint_of(Exchange exchange, Limit limit, bytes key)
