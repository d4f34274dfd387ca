cimport cython

from limitgate._core.charges cimport Charge, Rule
from limitgate._core.integers cimport i64
from limitgate._request.keys cimport KeySource
from limitgate._request.sources cimport Watch

cdef object MAX_COUNT, ByPolicy

cpdef i64 checked_cost(cost) except -1


@cython.final
cdef class Limit:
    cdef readonly object policy, position, conditions, cost_function, limit_function, tariff
    cdef public object fair_share
    cdef readonly object anchor_function
    cdef readonly bint has_functions
    cdef readonly Rule rule
    cdef readonly dict tiers
    cdef readonly KeySource key
    cdef readonly Watch key_watch
    cdef readonly i64 cost
    cdef set _counted
    cdef object _vocabulary, _folded_name

    cpdef bint counts(self, status) except -1
    cpdef object read(self, values)
    cpdef object share(self, values)

    @cython.locals(rule=Rule, charge=Charge)
    cpdef Charge charge(self, bytes key, cost, tier, limit=*, anchor=*)

    @cython.locals(rule=Rule)
    cdef Rule _rule_for(self, tier, limit)


@cython.final
cdef class Match:
    cdef readonly list[Limit] limits, shares
    cdef readonly double patience_s
    cdef readonly bint heeds_response, holds_slots, waits, _has_calendar

    cpdef object read(self, values)
    cpdef list charges(self, key, cost, tier, limit=*, anchor=*)
