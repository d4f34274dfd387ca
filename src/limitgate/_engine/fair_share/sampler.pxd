cimport cython

cdef Py_ssize_t _STATE, _LIMIT, _LATENCY, _MIN_ANSWERS, _MIN_DURATION, _SLOW_S, _ROUND, _BEGAN_AT
cdef Py_ssize_t _CHOSEN_AT, _CHOSEN, _ANSWERS, _SUM, _SUM_OF_SQUARES, _SLOW, _QUEUED, _IN_FLIGHT
cdef Py_ssize_t _ALL_ANSWERS, _FIRST_S
cdef double _MIN_PATIENCE_S, _MAX_PATIENCE_S, _PATIENCE_LATENCIES, _RESOLUTION_S, PROBING, STARTING


@cython.final
cdef class Sampler:
    cdef double[::1] _cells

    cdef double limit(self) except? -1
    cdef double latency_s(self) except? -1
    cdef double patience_s(self) except? -1
    cdef double choose(self, double now) except? -1
    cdef add(self, double number, double latency_s, double in_flight, bint has_queued)
    cdef advance(self, double now, bint steers)
    cdef bint _follows_requests(self) except -1
    cdef bint _has_enough(self, Py_ssize_t position, double now) except -1
    cdef _add(self, double latency_s, double count)
