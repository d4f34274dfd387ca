cimport cython

from limitgate._core.view cimport percent_decoded
from limitgate._gate.http1.fields cimport HeaderBlock, has_token
from limitgate._gate.http1.scanning cimport has_word, name_among, number_in, skip

cdef bytes _IN_METHOD, _IN_UNENCODED_PATH, _IN_PATH, _IN_QUERY, _IN_REASON
cdef bytes _IN_HOST_NAME, _IN_IPV6, _IN_NUMBER
cdef bytes _REQUEST_PREFILTER, _RESPONSE_PREFILTER
cdef list _REQUEST_NAMES, _RESPONSE_NAMES
cdef tuple _FORWARDED
cdef Py_ssize_t UNDECLARED, _MAX_METHOD_BYTES

cdef bint _is_version(bytes data, Py_ssize_t at) except -1
cdef bint _is_host(bytes host) except -1


@cython.final
cdef class RequestLine:
    cdef readonly str method
    cdef str authority, path, query, sent_path
    cdef bint is_http10

    cpdef Py_ssize_t read(self, bytes data, Py_ssize_t start) except -1


cdef class RequestHead(HeaderBlock):
    cdef str host
    cdef bint expects_continue, wants_websocket

    cpdef Py_ssize_t read(
        self, RequestLine line, bytes data, Py_ssize_t start, Py_ssize_t line_end
    ) except -1


cdef class ResponseHead(HeaderBlock):
    cdef long status
    cdef str reason
    cdef bint has_date, has_rate_headers

    cdef Py_ssize_t read(self, bytes data, Py_ssize_t start) except -1
    cdef bint is_websocket(self) except -1
    cdef bint is_long_lived(self) except -1
