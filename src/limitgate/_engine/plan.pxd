cimport cython

from limitgate._core.charges cimport Charge
from limitgate._core.native cimport monotonic
from limitgate._core.callbacks cimport ask
from limitgate._core.view cimport RequestView
from limitgate._engine.limits cimport Limit, Match
from limitgate._request.clients cimport Clients
from limitgate._request.encoding cimport is_missing, keyless
from limitgate._request.keys cimport KeySource
from limitgate._request.lists cimport Lists
from limitgate._request.matching cimport Matcher
from limitgate._request.trees cimport Exceptions

cdef long UNLISTED


@cython.final
cdef class Overrides:
    cdef public object key, cost, tier, limit, anchor, tier_function
    cdef public KeySource source


@cython.final
cdef class Publication:
    cdef public long long[::1] version
    cdef public double check_at

    cdef bint may_differ_from(self, long version) except -1


@cython.final
cdef class Plan:
    cdef readonly object settings, mode
    cdef public long version
    cdef readonly Clients clients
    cdef readonly Match _default
    cdef readonly list all_limits, limits, shares
    cdef readonly dict _by_name, _retired, _named
    cdef object _log_retired, _tier_names
    cdef readonly object _vocabulary
    cdef Lists _allow, _deny, _tier_members
    cdef Exceptions _exemptions
    cdef bint _has_exceptions
    cdef readonly Matcher _matcher
    cdef object __weakref__

    @cython.locals(match=Match)
    cpdef Match select(self, names, key=*)
    cdef Match _called(self, names)
    cpdef Match match(self, RequestView request)
    cpdef bint allows(self, RequestView request) except -1
    cpdef bint exempts(self, RequestView request) except -1
    cpdef list charges(self, Match match, RequestView request, Overrides overrides)
    cpdef list claims(self, Match match, RequestView request, Overrides overrides)
    cdef Charge _charge(self, Limit limit, RequestView request, Overrides overrides)
    cdef object _tier_of(self, RequestView request, function)


cdef object _number_for(RequestView request, Limit limit, tier, given)
cdef bytes _key_of(RequestView request, Limit limit, Overrides overrides)
