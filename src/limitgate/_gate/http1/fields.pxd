cimport cython

from limitgate._core.integers cimport i64
from limitgate._gate.http1.scanning cimport check_size, number_in, prefilter_index, skip, stripped

cdef bytes _IN_NAME, _IN_VALUE
cdef int _CR, _LF, _COLON
cdef Py_ssize_t _MAX_LINES


cdef class HeaderBlock:
    cdef str _connection, _passed_lines
    cdef list extracted
    cdef long _extracted_lengths
    cdef i64 length
    cdef bint keep_alive

    @cython.locals(colon=size_t, line_end=size_t)
    cdef Py_ssize_t _read_block(
        self, bytes data, size_t start, size_t at, bytes prefilter, bint is_http10
    ) except -1

    cdef str _name_to_extract(self, bytes data, Py_ssize_t start, Py_ssize_t end)
    cdef str passed(self)
    cdef str field(self, str name)
    cdef str members(self, str name)
    cpdef list values(self, str name)
    cdef list _extracted_values(self, str name)
    cdef i64 _body_length(self, bint is_http10) except? -3


cpdef bint has_token(str members, str token) except -1
cpdef str framing_line(i64 length)
cpdef list as_lines(str block)
cpdef str as_block(list lines)
