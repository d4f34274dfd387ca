from limitgate._core.view cimport Client

cdef bytes _KEYLESS
cdef Py_ssize_t _MAX_KEY_BYTES

cpdef bytes encode(key)
cpdef bint is_missing(key) except -1
cpdef bytes keyless(Client client)
