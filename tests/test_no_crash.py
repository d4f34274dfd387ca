"""Uses that could end a compiled interpreter, so each runs in a process of its own."""

from tests.support.servers import python


def test_a_request_can_be_copied_and_pickled():
    code = """
        import copy, pickle
        from limitgate import Request

        original = Request("POST", "/a%20b", ip="192.0.2.1", headers={"Host": "h"}, query="q=1")
        for clone in copy.copy, copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each)):
            request = clone(original)
            print(request.method, request.path, request.ip, request.host, request.arg("q"))
    """
    assert python(code).splitlines() == ["POST /a b 192.0.2.1 h 1"] * 3


def test_an_object_that_was_never_initialised_raises():
    code = """
        import asyncio, pytest
        from limitgate import Hold, Limiter, Request, wsgi

        uses = {
            Request: "it.method; it.path; it.host; it.ip; it.raw; it.header('a'); it.arg('a'); "
            "it.cookie('a'); repr(it)",
            Hold: "it.settle(1); it.refund(); it.__enter__(); it.__exit__(None, None, None); "
            "run(it.asettle(1)); run(it.arefund()); run(it.__aenter__()); "
            "run(it.__aexit__(None, None, None))",
            Limiter: "it.hit('k'); it.peek('k'); it.reserve('k')",
            wsgi.RateLimitMiddleware: "it({'REQUEST_METHOD': 'GET'}, print)",
        }
        for kind, calls in uses.items():
            for call in calls.split("; "):
                with pytest.raises((AttributeError, AssertionError)):
                    eval(call, {"it": kind.__new__(kind), "run": asyncio.run})
        print("all raised")
    """
    assert python(code).strip() == "all raised"
