cimport cython

from limitgate._core.integers cimport i64

cdef object monotonic_ns

@cython.locals(now_ns=i64)
cpdef i64 monotonic_us() except? -1


cdef class Job:
    cdef bint is_due

    cdef object advance(self)
    cdef object flush(self)
    cpdef object abort(self)


@cython.final
cdef class Batch:
    cdef readonly object loop
    cdef readonly list due
    cdef list _writers
    cdef bint in_logic, _is_scheduled
    cdef size_t runs
    cdef i64 _began_us

    cdef i64 now_us(self) except? -1
    cdef object advance_soon(self, Job job)
    cdef object flush_soon(self, Job job)
    cdef object begin(self)
    cpdef object run(self)
    cdef object _run_jobs(self, list[Job] jobs)
    cdef object _schedule(self)
