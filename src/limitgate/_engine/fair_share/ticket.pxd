cdef class Ticket:
    cdef public object key, weight, state, wake
    cdef public long limit, bucket
    cdef public double max_wait_s, arrived_at, admitted_at, sent_at, round, generation, charged_s
    cdef public bint is_shadow, has_queued, is_answered
