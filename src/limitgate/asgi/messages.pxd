cimport cython

from limitgate._core.view cimport RequestView
from limitgate._http.context cimport Context


cdef class AsgiRequest(RequestView):
    pass


@cython.locals(request=AsgiRequest)
cpdef AsgiRequest read_scope(scope)
cpdef count_down(Context context, message)
