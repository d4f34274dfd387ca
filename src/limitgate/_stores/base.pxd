cdef class Store:
    cdef public object batcher, identity
    cdef object __weakref__

    cpdef list run(self, int operation, charges)
    cpdef list decide(self, list charges)
    cpdef list recall(self, list charges)
    cpdef list settle(self, list corrections)
