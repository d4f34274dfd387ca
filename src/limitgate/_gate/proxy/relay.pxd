cimport cython

from limitgate._core.integers cimport i64
from limitgate._core.view cimport Client
from limitgate._gate.http1.bodies cimport Body, Filtered, body_of
from limitgate._gate.http1.fields cimport as_block, as_lines, framing_line
from limitgate._gate.http1.forwarding cimport forwarded_head, hops_left
from limitgate._gate.http1.heads cimport ResponseHead
from limitgate._gate.http1.scanning cimport has_head
from limitgate._gate.proxy.balancer cimport Balancer
from limitgate._gate.proxy.client cimport ClientConnection
from limitgate._gate.proxy.exchange cimport Exchange
from limitgate._gate.proxy.upstream cimport Upstream
from limitgate._http.responses cimport Reply
from limitgate._request.clients cimport Clients

cdef int FORWARDED, SETTLING, FINISHING
cdef i64 CHUNKED, UNDECLARED


cdef class ProxyConnection(ClientConnection):
    cdef Balancer _pool
    cdef Clients _clients
    cdef Client _peer_client
    cdef Upstream _upstream
    cdef Body _response_body
    cdef Py_ssize_t _tries_left
    cdef bint _awaits_continue, _backend_keeps_alive, _may_have_been_sent

    cdef bytes _forwarded(self, Exchange exchange)
    cdef object _send(self, Exchange exchange, bytes request, bint may_reuse)
    cdef bint _read_response(self, Exchange exchange, Upstream upstream) except -1

    @cython.locals(body=Body)
    cdef object _begin_response(self, Exchange exchange, Upstream upstream, ResponseHead head)

    cdef object _end_response(self, Exchange exchange, Upstream upstream, bytes last_bytes)
    cdef object _on_backend_end(self, Exchange exchange, Upstream upstream)
    cdef object _on_backend_failure(self, Exchange exchange, Upstream upstream, status, str cause)
    cdef object _drop_backend(self)


cdef bint _is_safe_to_retry(Exchange exchange) except -1
