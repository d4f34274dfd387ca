cimport cython


@cython.final
cdef class Client:
    cdef readonly bytes key
    cdef readonly object number
    cdef readonly bint trusted, unnamed


cdef Client _NOBODY


cdef class RequestView:
    cdef public object raw, peer, body
    cdef public str method, path
    cdef public Client client, peer_client
    cdef public dict answers
    cdef public list readings

    cdef fill(self, raw, method, path, peer)
    cpdef str query(self)
    cpdef str sent_path(self)
    cpdef bint has_encoded_slash(self) except -1
    cpdef list lines(self, str name)
    cpdef object header(self, str name)
    cpdef list args(self, str name)

    @cython.locals(line=str, pair=str)
    cpdef list cookies(self, str name)

    cpdef str cookie(self, str name)
    cdef bint is_preflight(self) except -1


cdef class DescribedRequest(RequestView):
    cdef str _query, _sent_path


cpdef str bare_host(authority)
cpdef str percent_decoded(bytes data)
cpdef object unquoted(text)
cpdef object only(list values)
