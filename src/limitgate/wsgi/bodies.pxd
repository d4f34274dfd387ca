cimport cython

from limitgate._http.context cimport Context

cdef long NO_RESPONSE


@cython.final
cdef class Body:
    cdef Context _context
    cdef object _chunks, _rest, _close
    cdef object __weakref__

    cpdef close(self)
    cdef pass_on(self, chunk)
    cpdef end(self, long status)


cpdef bint is_file(body, environ) except -1
