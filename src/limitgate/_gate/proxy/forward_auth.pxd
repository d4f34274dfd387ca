cimport cython

from limitgate._gate.http1.heads cimport RequestHead, RequestLine
from limitgate._gate.proxy.client cimport ClientConnection
from limitgate._gate.proxy.exchange cimport Exchange, GateRequest
from limitgate._http.responses cimport Reply


cdef class _OriginalRequest(GateRequest):
    pass


cdef class ForwardAuthConnection(ClientConnection):
    @cython.locals(request=GateRequest)
    cdef GateRequest _original_request(self, RequestHead head)


cdef str _required_header(RequestHead head, str name)
