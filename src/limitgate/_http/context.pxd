cimport cython

from limitgate._core.charges cimport Verdict, is_stricter
from limitgate._core.integers cimport i64
from limitgate._engine.fair_share.backend cimport Claim
from limitgate._engine.limits cimport Limit, checked_cost
from limitgate._engine.reservation cimport Reservation
from limitgate._http.headers cimport RateHeaders, Style, find

cdef long _NO_RESPONSE
cdef object _CONTEXT
cdef list refusal_count


@cython.final
cdef class Context:
    cdef Style _style
    cdef public object guard, routes
    cdef public tuple[Claim, ...] claims
    cdef readonly tuple[Reservation, ...] reservations
    cdef public Reservation latest
    cdef readonly Verdict verdict
    cdef public Verdict refusal
    cdef object _refusals_before
    cdef public bint app_answers
    cdef readonly bint heeds_response
    cdef public bint holds_slots, is_open, is_refused, defers_refusal
    cdef bint _is_preflight
    cdef public i64 unsent

    cpdef join(self, Reservation reservation, RateHeaders rate_headers, bint is_preflight)

    @cython.locals(limit=Limit)
    cpdef refuse(self, Verdict refusal)

    @cython.locals(wording=RateHeaders)
    cpdef list complete(self, long status, list lines, bint has_ended)

    cpdef add_claims(self, list[Claim] claims)
    cpdef object first_guard(self)
    cpdef count_down(self, i64 length)
    cpdef end(self, long status)
    cpdef settle(self)
    cpdef tuple start_settling(self)

    @cython.locals(limit=Limit)
    cdef _correct(self, status, lines)

    cdef _release(self)


cpdef Context open_context(raw, Style style)

@cython.locals(context=Context)
cpdef Context open_context_in(raw)
