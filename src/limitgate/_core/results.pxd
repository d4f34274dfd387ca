from limitgate._core.charges cimport Rule, Verdict

cdef object Decision
cdef long long NEVER

cpdef object decision_of(Verdict verdict)
