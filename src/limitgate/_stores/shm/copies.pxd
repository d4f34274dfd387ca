cimport cython

from limitgate._core.charges cimport Ban, Counter, Rule
from limitgate._core.integers cimport i64, u64
from limitgate._stores.ledger cimport Copy
from limitgate._stores.shm.table cimport Table

cdef i64 CLOCK_OFFSET, HEAVY, IN_SYNC, LIGHT, PROTECTED, VERSION, _LEAST_LIFE_US
cdef i64 _FLAGS, _SEEN_AT, _BAN, _RESETS, _VERSION, _DOUBTED_AT, _SLOTS
cdef i64 _STATE, _IS_HEAVY, _OWES_BAN, _IS_IMPOSED
cdef object xxh3_64_intdigest

cpdef i64 next_version(Table table, i64 now) except? -1
cpdef bint owes(Table table, i64 entry, i64 now) except -1

@cython.locals(offset=i64, flags=i64)
cpdef Copy load(Table table, Rule rule, bytes digest, i64 now)
cpdef list debtors(Table table, i64 first, i64 end, i64 now)
cpdef save(Table table, Copy copy, i64 now)
cpdef save_as(Table table, Copy copy, u64 tag, i64 account, i64 now)
