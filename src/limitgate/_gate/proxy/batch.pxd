cimport cython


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

    cdef object advance_soon(self, Job job)
    cdef object flush_soon(self, Job job)
    cdef object begin(self)
    cpdef object run(self)
    cdef object _run_jobs(self, list[Job] jobs)
    cdef object _schedule(self)
