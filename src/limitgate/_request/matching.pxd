cimport cython

from limitgate._core.view cimport RequestView
from limitgate._request.conditions cimport Condition, find_loosely
from limitgate._request.globs cimport Globs
from limitgate._request.sources cimport Reader
from limitgate._request.trees cimport Node, Tree


@cython.final
cdef class _Candidate:
    cdef readonly object position, replaced
    cdef readonly list[Condition] conditions, untested

    cdef bint applies(self, RequestView request) except -1
    cpdef bint surely_applies(self, RequestView request) except -1


@cython.final
cdef class _Selection:
    cdef tuple positions
    cdef list[_Candidate] candidates
    cdef object built
    cdef bint is_final
    cdef dict joined


@cython.final
cdef class _Index:
    cdef Reader reader
    cdef Globs globs
    cdef dict trees


@cython.final
cdef class Matcher:
    cdef object _build
    cdef readonly dict _known
    cdef Py_ssize_t _room
    cdef Tree _tree
    cdef _Selection _everywhere
    cdef list _candidates, _indexes
    cdef bint _is_strict

    cpdef object match(self, RequestView request)
    cdef _Selection _selection_for(self, RequestView request)

    @cython.locals(index=_Index, tree=Tree, selection=_Selection)
    cdef _Selection _candidates_for(self, RequestView request)

    cdef _Selection _narrowed(self, _Selection selection, RequestView request)

    @cython.locals(selection=_Selection)
    cdef _Selection _selection_at(self, Node node)
    cdef _Selection _union(self, _Selection one, _Selection other)
    cdef _Selection _selection(self, list in_order)
