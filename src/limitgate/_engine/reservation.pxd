cimport cython

cimport limitgate._core.algorithms as algorithms
from limitgate._core.charges cimport Charge, Correction, Verdict, strictest
from limitgate._core.integers cimport i64
from limitgate._engine.limits cimport Limit, Match, checked_cost
from limitgate._stores.base cimport Store

cdef object queues


@cython.final
cdef class Reservation:
    cdef readonly Store store
    cdef readonly Match match
    cdef readonly list[Charge] charges, unsettled
    cdef readonly list[Verdict] verdicts
    cdef public Verdict verdict
    cdef public object wording
    cdef readonly bint is_decided
    cdef public bint is_shielded
    cdef readonly dict true_costs
    cdef object _estimate

    cpdef object decide(self)
    cpdef take(self, list verdicts)
    cpdef correct(self, index, i64 true_cost)

    @cython.locals(limit=Limit)
    cpdef spend(self, true_costs, labels=*)

    @cython.locals(charge=Charge)
    cpdef release(self)

    cpdef refund(self)
    cpdef settle(self)
    cpdef object send(self)
    cpdef object start_settling(self)
