cimport cython

from limitgate._core.charges cimport Charge, Verdict
from limitgate._core.request cimport ask
from limitgate._core.view cimport RequestView
from limitgate._engine.engine cimport Engine
from limitgate._engine.limits cimport Limit, Match
from limitgate._engine.plan cimport Overrides, Plan
from limitgate._engine.refusals cimport Refusals
from limitgate._engine.reservation cimport Reservation
from limitgate._http.context cimport Context
from limitgate._http.headers cimport Style
from limitgate._http.responses cimport Reply, Responder
cimport limitgate._core.native as native


cdef class Guard:
    cdef readonly object limiter
    cdef readonly Engine engine
    cdef readonly Responder responder
    cdef Responder _own_responder
    cdef Plan _plan
    cdef Overrides _overrides
    cdef object _door, _skip, _on_limited, _is_short_form
    cdef object __weakref__

    cpdef Plan plan(self)
    cpdef Reservation reserve(self, RequestView request, Context context, Overrides overrides=*)

    @cython.locals(wording=Guard, verdict=Verdict)
    cpdef join(self, RequestView request, Context context, Reservation decided)

    @cython.locals(refusals=Refusals)
    cdef _note_refusal(self, RequestView request, Reservation decided, Verdict verdict)

    cpdef admit(self, RequestView request, Context context, Overrides overrides=*)
    cdef _wait_for_turn(self, RequestView request, Reservation reservation)
    cpdef object start(self, RequestView request, Context context, Overrides overrides=*, door=*)
    cpdef Reply reply(self, RequestView request, cause, Style style, bint is_own)
    cpdef object custom_response(self, RequestView request, cause, Reply reply, door)
    cpdef bint leaves_to_app(self, cause, Reply reply) except -1


@cython.locals(context=Context)
cpdef Guard guard_to_answer(raw, cause)
