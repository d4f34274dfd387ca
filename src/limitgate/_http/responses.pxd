cimport cython

from limitgate._core.charges cimport Verdict
from limitgate._core.integers cimport i64
from limitgate._core.view cimport RequestView
from limitgate._http.headers cimport RateHeaders, Style, seconds_up

cdef i64 NEVER
cdef dict _PHRASES
cdef object encode_basestring


@cython.final
cdef class Reply:
    cdef readonly object status
    cdef public list headers
    cdef readonly bytes body


cpdef list refusal_lines(RateHeaders wording, Verdict verdict, Style style)


@cython.final
cdef class Responder:
    cdef bint _as_text
    cdef object _refusal
    cdef frozenset _origins
    cdef readonly RateHeaders rate_headers

    @cython.locals(phrase=str, name=str, wait=str)
    cpdef Reply refusal(self, RequestView request, Verdict verdict, Style style)

    cdef Reply _reply(
        self, RequestView request, status, list headers, bytes body, Style style, content_type=*
    )
