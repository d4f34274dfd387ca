from limitgate._http.answers cimport choose_answer
from limitgate.wsgi.environ cimport read_environ

cdef object TEXT
