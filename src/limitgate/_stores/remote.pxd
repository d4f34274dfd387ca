cimport cython

from limitgate._core.charges cimport Ban, Charge, Verdict

cdef Ban NO_BAN


@cython.final
cdef class Wait:
    cdef readonly object on
    cdef readonly double timeout_s
    cdef readonly bint to_write
    cdef object poller

    cpdef Wait at_most(self, double timeout_s)


@cython.final
cdef class Item:
    cdef readonly Charge charge
    cdef readonly bytes digest
    cdef public int fate
    cdef public object failure
    cdef public Verdict verdict
    cdef public Ban ban
    cdef public bint is_applied


@cython.final
cdef class Job:
    cdef readonly int operation
    cdef readonly list[Item] items
    cdef public double began_s
    cdef public long long sent_at
    cdef public list verdicts
    cdef public object error, failure

    cpdef list result(self)
