"""The gate as an adapter, on fake transports."""

import time

from tests.support.adapters import FakeAdapter, Response
from tests.support.fake_gate import FakeGate, requests_in, responses_in


def _head(first_line, lines):
    block = "".join(f"{name}: {value}\r\n" for name, value in lines)
    return f"{first_line}\r\n{block}\r\n".encode("latin-1")


class GateAdapter(FakeAdapter):
    abilities = frozenset({"matching", "response"})

    def __init__(self, limiter):
        self.gate = FakeGate(limiter)

    def _send(self, target, method, peer, lines, root):
        client = self.gate.connect(peer if peer != "testclient" else None)
        client.send(_head(f"{method} {target} HTTP/1.1", lines))
        deadline = time.monotonic() + 10
        while not client.written:
            assert not self.gate.errors
            assert not client.closed, "the gate closed the connection without an answer"
            assert time.monotonic() < deadline, "the gate did not answer"
            self.gate.run()
            for backend in self.gate.backends:
                self._answer(backend)
        assert not self.gate.errors
        [response] = responses_in(client.take(), [method])
        return response

    def _answer(self, backend):
        for method, _, headers, _ in requests_in(backend.take()):
            status, lines = self.serve(headers)
            head = _head(f"HTTP/1.1 {status} Wanted", [*lines, ("Content-Length", 2)])
            backend.send(head + (b"" if method == "HEAD" else b"ok"))


class ForwardAuthAdapter(GateAdapter):
    """Plays the proxy that asks the gate about each request, and then calls the app itself."""

    abilities = frozenset({"matching"})

    def __init__(self, limiter):
        self.gate = FakeGate(limiter, forward_auth=True)

    def _send(self, target, method, peer, lines, root):
        question = [
            ("Host", "gate.test"),
            *[("X-Forwarded-Host" if name == "Host" else name, value) for name, value in lines],
            ("X-Forwarded-Method", method),
            ("X-Forwarded-Uri", target),
            ("X-Forwarded-For", peer or "unix:"),
        ]
        answer = super()._send("/", "GET", "127.0.0.1", question, root)
        if answer.status == 200:
            status, own = self.serve(lines)
            figures = [line for line in answer.lines if "ratelimit" in line[0].lower()]
            answer = Response(status, own + figures, b"ok")
        return Response(answer.status, answer.lines, b"" if method == "HEAD" else answer.body)
