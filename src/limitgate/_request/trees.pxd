cimport cython

from limitgate._core.view cimport RequestView
from limitgate._request.globs cimport Globs
from limitgate._request.paths cimport has_one_reading, may_be_excepted


@cython.final
cdef class Node:
    cdef Node parent, any
    cdef dict[str, Node] literals
    cdef Globs globs
    cdef list marks
    cdef object selection

    cdef Node child(self, pieces)

    @cython.locals(node=Node, below=Node, branch=Node)
    cdef walk(self, str path, Py_ssize_t start, bint with_formats, list found)

    cdef list inherited(self)
    cdef _add_stem(self, str stem, list found)


@cython.final
cdef class Tree:
    cdef Node root
    cdef bint has_branches, _has_wildcards

    cpdef add(self, segments, mark)
    cdef locate(self, RequestView request, list found)
    cdef bint reads_one_way(self, RequestView request) except -1
    cdef bint covers(self, RequestView request) except -1


@cython.final
cdef class Exceptions:
    cdef Node _root

    cpdef bint cover(self, RequestView request) except -1
    cdef bint _hold(self, str path) except -1


cdef bint _any_under_a_mark(list[Node] nodes) except -1
