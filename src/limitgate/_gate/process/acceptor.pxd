cimport cython

cdef Py_ssize_t _MAX_ACCEPTS_PER_TURN


@cython.final
cdef class Acceptor:
    cdef object _adopt, _connect, _listener, _loop, _tasks
