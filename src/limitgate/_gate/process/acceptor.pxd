cimport cython

cdef Py_ssize_t _MOST_A_TURN


@cython.final
cdef class Acceptor:
    cdef object _adopt, _connect, _listener, _loop, _tasks
