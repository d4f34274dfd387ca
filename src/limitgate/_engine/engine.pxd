cimport cython

from limitgate._core.charges cimport strictest
from limitgate._core.results cimport decision_of
from limitgate._engine.plan cimport Plan, Publication
from limitgate._stores.base cimport Store


@cython.final
cdef class Engine:
    cdef public Plan _plan
    cdef Publication _publication
    cdef object _on_missing
    cdef readonly Store store
    cdef readonly object file, store_url, route_engines, _opened
    cdef readonly bint is_used, is_closed
    cdef public object key
    cdef readonly object clock
    cdef object __weakref__

    cpdef Plan plan(self)
    cpdef list charges(self, key, names, cost, tier, limit, anchor=*)
    cpdef object hit(self, key, names, cost, tier, limit, anchor)
