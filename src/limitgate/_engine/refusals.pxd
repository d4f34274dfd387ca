cimport cython

from limitgate._core.charges cimport Charge
from limitgate._core.integers cimport i64, u64
from limitgate._core.view cimport Client
from limitgate._stores.base cimport Store

cdef i64 _MINUTE_US, _COUNT, _SEEN_US, _CHECKSUM, _RECORD, _ENTRY_WORDS, _BUCKET_WORDS
cdef u64 _BUCKETS
cdef object _RECORD_FORMAT, xxh3_64_intdigest, is_keyless


@cython.final
cdef class Refusals:
    cdef u64[::1] _words
    cdef object _bytes, _secret
    cdef dict _seeds

    @cython.locals(tag=u64, entry=i64, lightest=i64, end=i64, least=i64, count=i64)
    cpdef count(self, Charge charge, Client client, Store store, i64 now_us)

    cdef object _seed_of(self, str label)
    cdef _enter(self, i64 entry, u64 tag, bytes record, i64 now_us)


cpdef bint is_address(bytes key, Client client) except -1
