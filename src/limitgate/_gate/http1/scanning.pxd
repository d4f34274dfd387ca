cimport cython

from limitgate._core.integers cimport i64

ctypedef const unsigned char *Bytes

cdef bytes _LOWER
cdef int _CR, _LF
cdef Py_ssize_t _MAX_DIGITS

@cython.locals(scanned=Bytes, allowed=Bytes, size=size_t)
cpdef Py_ssize_t skip(bytes data, size_t at, bytes table) except -1

cpdef str stripped(bytes data, Py_ssize_t start, Py_ssize_t end)
cpdef bint has_word(bytes data, size_t at, str word) except -1
cpdef size_t prefilter_index(size_t initial, size_t length) noexcept
cpdef str name_among(list names_by_length, bytes data, Py_ssize_t start, Py_ssize_t end)
cpdef i64 number_in(str digits) except -2
cpdef bint has_head(bytes data, Py_ssize_t start, Py_ssize_t searched) except -1
cpdef object check_size(Py_ssize_t head_bytes)
