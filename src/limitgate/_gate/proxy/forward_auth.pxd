cimport cython

from limitgate._gate.http1.heads cimport RequestHead, RequestLine
from limitgate._gate.proxy.client cimport ClientConnection
from limitgate._gate.proxy.exchange cimport Exchange, GateRequest
from limitgate._http.responses cimport Reply


cdef class _OriginalRequest(GateRequest):
    cpdef list lines(self, str name)


cdef class ForwardAuthConnection(ClientConnection):
    cpdef object serve(self, Exchange exchange)

    @cython.locals(line=RequestLine, request=GateRequest)
    cdef GateRequest _original_request(self, RequestHead head)

    cdef object admit(self, Exchange exchange)
    cdef Reply refusal(self, Exchange exchange)
    cdef bytes serialize(self, Exchange exchange, Reply reply)


cdef str _required_header(RequestHead head, str name)

cdef object _misconfigured(str problem)
