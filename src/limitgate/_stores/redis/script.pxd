cimport cython

from limitgate._core.algorithms cimport CalendarWindow
from limitgate._core.charges cimport Ban, Charge, Correction, Rule, Verdict
from limitgate._core.integers cimport i64, u64
from limitgate._stores.remote cimport Item, Job

cdef int DECIDE, PAY, RAN, SETTLE
cdef Py_ssize_t _START_BYTES, _TIME_BYTES, _VERDICT_BYTES
cdef u64 _USED
cdef bytes ALIAS
cdef object _pack_start, _pack_charge, _unpack_time, _unpack_verdict, blake2s, hexlify

cpdef bytes digest(bytes key)
cpdef bytes command(list[Job] jobs, i64 now, i64 deadline, i64 about, bint with_source)
cdef bytes _encode(Charge charge, int operation, bint is_last, i64 about)
cpdef bint is_reply(reply) except -1
cpdef bint was_late(bytes reply) except -1
cpdef i64 take_reply(list[Job] jobs, bytes reply) except? -1

@cython.locals(wait=i64, remaining=i64, reset=i64, ban=i64)
cdef Verdict _decode(Item item, bytes reply, Py_ssize_t at)
