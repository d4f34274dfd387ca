cimport cython

from limitgate._core.integers cimport i64
from limitgate._gate.http1.fields cimport framing_line
from limitgate._gate.http1.heads cimport RequestHead, RequestLine
from limitgate._gate.http1.scanning cimport number_in

@cython.locals(host=str, first_host=str, chain=str, chain_start=str, extras=str)
cpdef bytes forwarded_head(
    RequestLine line, RequestHead head, str peer, bint trusted, str scheme, str backend
)

@cython.locals(block=str, name=str, value=str)
cdef str _other_forwarding_lines(RequestHead head)

@cython.locals(hops=i64)
cpdef object hops_left(RequestLine line, RequestHead head)
