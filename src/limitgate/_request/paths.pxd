from limitgate._core.view cimport RequestView

cpdef bint has_one_reading(str path) except -1
cpdef bint may_be_excepted(str path) except -1
cpdef str canonical(str path)
cpdef object parameter(segment)
cdef bint _has_dot_segment(str path) except -1
