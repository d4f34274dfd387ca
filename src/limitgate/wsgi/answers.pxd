from limitgate._http.guard cimport Guard, guard_to_answer
from limitgate._http.responses cimport Reply
from limitgate.wsgi.environ cimport read_environ

cdef object TEXT
