cimport cython

cimport limitgate._stores.redis.script as script
from limitgate._core.native cimport monotonic
from limitgate._stores.redis.connection cimport Connection
from limitgate._stores.redis.node cimport Node
from limitgate._stores.redis.routing cimport Call, Routes, Trip
from limitgate._stores.remote cimport Wait

cdef Py_ssize_t _MOST_ROUNDS, _SEND_AT_BYTES


@cython.final
cdef class RedisClient:
    cdef readonly bint needs_watching
    cdef readonly object _routes
    cdef object _clock
    cdef readonly object dialer

    cdef _send(self, Trip trip, Connection connection)
    cdef bytes _command(self, Node node, Call call)
    cdef Wait _receive(self, Routes routes, Trip trip, list again)


cdef _follow(Routes routes, Node node, Call call, reply, list again)
cdef _lose(Trip trip, Connection connection, error)
