cimport cython

from limitgate._core.charges cimport Verdict
from limitgate._core.view cimport RequestView
from limitgate._http.context cimport Context
from limitgate._http.guard cimport Guard
from limitgate._http.headers cimport Style
from limitgate._http.responses cimport Reply


cpdef tuple choose_answer(cause, bint is_own, raw, RequestView request, adapter, Style style, worded)

@cython.locals(context=Context)
cdef Guard _guard_to_answer(raw, cause)
