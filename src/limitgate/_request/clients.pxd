cimport cython

cimport limitgate._core.native as native
from limitgate._core.view cimport Client, RequestView
from limitgate._request.networks cimport Networks

cdef long UNLISTED
cdef object IPV6, _IPV4_INSIDE, inet_ntoa


cdef class Clients:
    cdef dict _watches
    cdef readonly object on_missing, tokens
    cdef readonly bint has_proxies
    cdef Networks _proxies
    cdef Client _nobody
    cdef str _header
    cdef bint _is_rfc_7239, _has_ports
    cdef object _ipv6_shift, _ipv6_key, _no_address, _ignored_header, _no_header

    cpdef Client identify(self, RequestView request)
    cpdef bint trusts(self, peer) except -1
    cpdef explain_refusal(self, RequestView request)
    cpdef note_unlisted_proxy(self, RequestView request)

    @cython.locals(text=str)
    cpdef Client parse(self, address)

    cdef Client _parse_other(self, str text)

    @cython.locals(client=Client)
    cdef Client _client(self, bytes key, number)

    @cython.locals(end=Py_ssize_t, comma=Py_ssize_t, entries=str, entry=str)
    cdef Client _forwarded(self, RequestView request)

    cdef Client _named_in(self, str entry)


cdef str _bare(str address)
