cimport cython

from limitgate._stores.redis.connection cimport Connection
from limitgate._stores.redis.node cimport Node
from limitgate._stores.remote cimport Item, Job

cdef Py_ssize_t _MOST_JOBS_A_CALL


@cython.final
cdef class Call:
    cdef public object slot
    cdef double asked_at
    cdef public list[Job] jobs
    cdef public Node asking
    cdef public bint is_announced, met_replica, with_source


@cython.final
cdef class Trip:
    cdef readonly Node node
    cdef readonly list[Call] calls
    cdef Connection connection
    cdef Py_ssize_t answered


@cython.final
cdef class Routes:
    cdef public bint has_slots, is_stale
    cdef readonly list[Node] _seeds
    cdef object _dialer, _sentinel
    cdef bint _may_block
    cdef dict _nodes, _owners
    cdef double _learn_at

    cpdef Node node_for(self, Call call)
    cpdef list trips_for(self, list calls)
    cpdef list calls_for(self, list[Job] jobs)


cdef dict _by_slot(list[Job] jobs)
