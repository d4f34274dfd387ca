cimport cython

cimport limitgate._core.algorithms as algorithms
from limitgate._core.charges cimport Ban, Charge, Correction, Counter, Verdict, strictest
from limitgate._core.integers cimport i64, u64
from limitgate._stores.shm.table cimport Row, Table

cdef i64 ALLOWED, HEAVY, LIGHT, LIMITED, NEVER, PROTECTED, RESETS, SHADOW_LIMITED, TALLIES_EACH
cdef u64 BAN_MARK, RESET_MARK
cdef Ban NO_BAN

@cython.locals(verdict=Row)
cpdef list decide(Table table, list[Charge] charges, i64 now)

cpdef list peek(Table table, list[Charge] charges, i64 now)
cpdef list settle(Table table, list[Correction] corrections, i64 now)
cpdef list record(Table table, list[Verdict] verdicts, i64 now)

@cython.locals(side_tag=u64, expires=i64, first_expires=i64)
cdef Row _look_up(Table table, Charge charge, i64 now)

cdef i64 _expiry(Row row) except? -1
cdef i64 _rank_of(Verdict verdict) except? -1

@cython.locals(expires=i64)
cdef _write(Table table, Row row)

cdef _tally(Table table, i64 account, Verdict verdict)
cdef Ban _ban_at(Table table, u64 tag, i64 now)
cdef _keep_ban(Table table, Row row, Ban ban)
cdef bint _was_reset_since(Table table, Row row, Verdict charged) except -1
