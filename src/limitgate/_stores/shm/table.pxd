cimport cython

from limitgate._core.charges cimport Charge, Counter, Verdict
from limitgate._core.integers cimport i64, u64
from limitgate._core.native cimport Latch

# The next holder can only finish a write if its stores were made in the order of the source.
cdef extern from *:
    ctypedef long word "volatile int64_t"
    ctypedef unsigned long tag_word "volatile uint64_t"
    ctypedef unsigned int link "volatile uint32_t"

cdef i64 ACCOUNTS, DRAIN_SHIFT, EPOCH, EPOCH_SHIFT, EPOCHS, EVICTIONS, HAND, HEAVY, INSERTS, JOURNAL
cdef i64 LARGEST, LIGHT, PLACE_MASK, PROTECTED, QUEUE_MASK, RANKS, RESETS, SEARCHED_AT, STEP, WRITTEN
cdef i64 _WRITING, _LEAVING_QUEUE, _JOINING_QUEUE, _LONGEST_CHAIN, _SEARCHED_ENTRIES
cdef i64 _SEARCH_PAUSE_US, _RIVALS, _SPARED_SHARE, _ALIAS_MARK
cdef object xxh3_64_intdigest


@cython.final
cdef class Account:
    cdef readonly i64 number
    cdef readonly object seed
    cdef list siblings
    cdef i64 known


cpdef u64 tag_of(bytes key, Account account) except? 0


@cython.final
@cython.no_gc
cdef class Row(Verdict):
    pass


@cython.final
cdef class Table:
    cdef readonly object region
    cdef readonly Latch latch
    cdef readonly i64 capacity, note_words
    cdef readonly dict accounts
    cdef public bint evicted
    cdef readonly word[::1] words, tallies, bans_until, notes
    cdef readonly tag_word[::1] seeds
    cdef readonly tag_word[:] tags
    cdef readonly word[:] stamps, counts, extras, marks, expiries
    cdef word[::1] _journal
    cdef int[::1] _holdings, _lengths
    cdef link[::1] _heads, _links
    cdef link[:] _older, _newer
    cdef object __weakref__

    cpdef Account account(self, str label)

    @cython.locals(entry=i64)
    cpdef i64 find(self, u64 tag) except -1

    @cython.locals(account=Account, row=Row)
    cpdef Row look_up(self, Charge charge, i64 now)

    cpdef Counter read(self, i64 entry, Counter into)
    cpdef i64 entry_for(self, u64 tag, i64 now) except -1
    cpdef write(self, i64 entry, Counter counter, i64 expires, i64 account, i64 rank)
    cpdef forget(self, u64 tag)

    @cython.locals(entry=i64, live=i64)
    cpdef i64 count_live(self, i64 now) except -1

    cdef _write_notes(self, i64 entry)
    cdef i64 _node_of(self, i64 queue) except? -1

    @cython.locals(older=i64, newer=i64)
    cdef _leave_queue(self, i64 entry)

    @cython.locals(newest=i64)
    cdef _join_queue(self, i64 entry)

    cdef _count_move(self, i64 left, i64 joined)
    cdef _challenge(self, i64 account)

    @cython.locals(entry=i64, head=i64)
    cdef i64 _insert(self, u64 tag, i64 now) except? -1

    @cython.locals(tag=u64, before=i64)
    cdef _leave_chain(self, i64 entry)

    cdef i64 _any_expired(self, i64 now) except? -1

    @cython.locals(accounts=i64, account=i64, oldest=i64)
    cdef i64 _victim(self) except? -1
