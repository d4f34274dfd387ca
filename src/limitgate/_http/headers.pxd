cimport cython

from limitgate._core.charges cimport Rule, Verdict
from limitgate._core.integers cimport i64, i128

cdef long _NAME_LENGTHS


@cython.final
cdef class Style:
    cdef bint _in_bytes, _lower_case
    cdef readonly object limit, remaining, reset, retry_after, content_length
    cdef readonly tuple no_store, json_type, text_type
    cdef readonly frozenset rate_names

    cpdef object name(self, name)
    cpdef object value(self, value)
    cpdef object number(self, i64 number)
    cpdef tuple line(self, name, value)


cpdef object as_text(value)
cpdef object find(headers, str name)
cpdef i64 content_length(headers) except? -1
cpdef i64 seconds_up(i64 microseconds) except? -1


@cython.final
cdef class RateHeaders:
    cdef bint _has_x_ratelimit, _has_more
    cdef readonly bint has_openai, is_exposed
    cdef set _drafts
    cdef str _exposed

    cpdef list of(self, Verdict verdict, Style style)
    cdef _add(self, list lines, Verdict verdict, Style style)
    cdef _add_more(self, list lines, Verdict verdict, Style style)

    @cython.locals(window=i128)
    cdef dict _draft_fields(self, Verdict verdict)

    cpdef list added_to(self, list theirs, Verdict verdict, Style style)
