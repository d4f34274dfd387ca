cimport cython

from limitgate._core.charges cimport Charge, Verdict
from limitgate._core.callbacks cimport ask
from limitgate._core.view cimport RequestView
from limitgate._engine.engine cimport Engine
from limitgate._engine.fair_share.backend cimport Claim
from limitgate._engine.limits cimport Limit, Match
from limitgate._engine.plan cimport Overrides, Plan
from limitgate._engine.refusals cimport Refusals
from limitgate._engine.reservation cimport Reservation
from limitgate._http.context cimport Context
from limitgate._http.headers cimport Style
from limitgate._http.responses cimport Reply, Responder
cimport limitgate._core.native as native


cdef class Guard:
    cdef readonly object limiter, adapter, on_limited
    cdef readonly Engine engine
    cdef readonly Responder responder
    cdef Responder _own_responder
    cdef Plan _plan
    cdef Overrides _overrides
    cdef object _skip, _is_short_form, _may_be_wsgi
    cdef object __weakref__

    cpdef Plan plan(self)
    cpdef Reservation reserve(self, RequestView request, Context context, Overrides overrides=*)

    @cython.locals(wording=Guard)
    cpdef join(self, RequestView request, Context context, Reservation decided)

    @cython.locals(refusals=Refusals)
    cdef _note_refusal(self, RequestView request, Reservation decided, Verdict verdict)

    cpdef object steps(self, RequestView request, Context context, Overrides overrides, exchange)
    cpdef object _pass(self, RequestView request, Context context, Reservation decided, exchange)
    cdef object _waited_s(self, RequestView request)
    cpdef Reply reply(self, RequestView request, cause, Style style, bint is_own)
