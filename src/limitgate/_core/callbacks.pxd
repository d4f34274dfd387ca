from limitgate._core.view cimport RequestView

cpdef object request_of(RequestView view)
cpdef object ask(function, RequestView view)
