cimport cython

from limitgate._stores.on_loops cimport LoopLane
from limitgate._stores.redis.script cimport digest
from limitgate._stores.blocking cimport block
from limitgate._stores.remote cimport Item, Job

cdef int DECIDE, PEEK, _DIRECT_CALLERS
cdef object get_running_loop


@cython.final
cdef class Batcher:
    cdef object _perform, _refusals, _this_thread, _threads

    @cython.locals(lane=_ThreadLane)
    cpdef list run(self, int operation, charges)

    @cython.locals(lane=LoopLane)
    cpdef start(self, int operation, charges)


cdef Job _job(int operation, charges)


@cython.final
cdef class _ThreadLane:
    cdef object _perform, _queue, _working
    cdef set _direct

    cdef bint run_directly(self, Job job) except -1
