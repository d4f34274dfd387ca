from limitgate._core.integers cimport i64
from limitgate._gate.http1.fields cimport framing_line
from limitgate._gate.http1.heads cimport RequestHead, RequestLine
from limitgate._gate.http1.scanning cimport number_in

cpdef bytes forwarded_head(
    RequestLine line, RequestHead head, str peer, bint trusted, str scheme, str host
)

cdef str _other_forwarding_lines(RequestHead head)
cpdef object hops_left(RequestLine line, RequestHead head)
