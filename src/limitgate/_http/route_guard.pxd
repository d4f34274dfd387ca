cimport cython

from limitgate._core.results cimport decision_of
from limitgate._core.view cimport RequestView
from limitgate._engine.limits cimport Match
from limitgate._engine.plan cimport Overrides, Plan
from limitgate._engine.reservation cimport Reservation
from limitgate._http.context cimport Context
from limitgate._http.guard cimport Guard
from limitgate._request.conditions cimport Condition
from limitgate._request.keys cimport KeySource


cdef class RouteGuard(Guard):
    cdef readonly object terms, route, name, rates, names
    cdef KeySource _source
    cdef bint _has_key
    cdef object _policy, _fixed
    cdef list[Condition] _conditions

    cpdef object check(self, RequestView request, Context context, values, exchange)
    cpdef object conclude(self, Context context)
    cdef Overrides _overridden_by(self, values)

    @cython.locals(middleware=Guard, outer=Plan, match=Match)
    cpdef Reservation reserve(self, RequestView request, Context context, Overrides overrides=*)
