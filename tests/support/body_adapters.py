"""The adapters that read bodies, before an app that notes what it gets and answers as told."""

import asyncio
import contextlib
import io

from limitgate import asgi, wsgi
from tests.support.adapters import A, Response, call_asgi, http_scope, wsgi_environ
from tests.support.fake_gate import FakeGate, requests_in, responses_in


class Left(BaseException):
    """Stops an app whose client has gone."""


class BodyAdapter:
    def __init__(self, limiter):
        self.limiter = limiter
        #: The headers and the body of each request that has reached the app.
        self.seen = []

    def post(self, body, path="/", headers=(), peer=A, answer=None, leaves=False):
        """A list is a chunked body. `answer` is the app's status, header lines and pieces.

        A client that `leaves` does so before the end of the response, and this gives nothing.
        """
        self.answer, self.leaves = (
            answer or (200, [("Content-Type", "text/plain")], [b"ok"]),
            leaves,
        )
        is_chunked = isinstance(body, list)
        framing = (
            {"Transfer-Encoding": "chunked"} if is_chunked else {"Content-Length": str(len(body))}
        )
        lines = [*({"Host": "a.test"} | framing | dict(headers)).items()]
        with contextlib.suppress(Left):
            return self._post(path, peer, lines, body if is_chunked else [body])


class AsgiBodies(BodyAdapter):
    async def app(self, scope, receive, send):
        body = b""
        while (message := await receive()).get("more_body"):
            body += message["body"]
        headers = {name.decode(): value.decode() for name, value in scope["headers"]}
        self.seen.append((headers, body + message["body"]))
        status, lines, pieces = self.answer
        lines = [(name.lower().encode(), value.encode()) for name, value in lines]
        await send({"type": "http.response.start", "status": status, "headers": lines})
        for piece in pieces:
            await send({"type": "http.response.body", "body": piece, "more_body": True})
        if self.leaves:
            raise Left
        await send({"type": "http.response.body"})

    def _post(self, path, peer, lines, pieces):
        incoming = [{"type": "http.request", "body": each, "more_body": True} for each in pieces]
        incoming[-1]["more_body"] = False
        middleware = asgi.RateLimitMiddleware(self.app, limiter=self.limiter)
        scope = http_scope(path, "POST", peer, lines)
        start, *body = asyncio.run(call_asgi(middleware, scope, incoming))
        lines = [(name.decode(), value.decode()) for name, value in start["headers"]]
        return Response(start["status"], lines, b"".join(each.get("body", b"") for each in body))


class WsgiBodies(BodyAdapter):
    def app(self, environ, start_response):
        headers = {
            key.removeprefix("HTTP_").lower().replace("_", "-"): environ[key] for key in environ
        }
        self.seen.append(
            (headers, environ["wsgi.input"].read(int(headers.get("content-length", -1))))
        )
        status, lines, pieces = self.answer
        start_response(f"{status} Wanted", lines)
        yield from pieces
        if self.leaves:
            raise Left

    def _post(self, path, peer, lines, pieces):
        environ, started = wsgi_environ(path, "POST", peer, lines), []
        for name in ("CONTENT_LENGTH", "CONTENT_TYPE"):
            if f"HTTP_{name}" in environ:
                environ[name] = environ.pop(f"HTTP_{name}")
        environ |= {"wsgi.input": io.BytesIO(b"".join(pieces)), "wsgi.input_terminated": True}
        middleware = wsgi.RateLimitMiddleware(self.app, limiter=self.limiter)
        body = middleware(environ, lambda *head: started.append(head))
        try:
            content = b"".join(body)
        finally:
            getattr(body, "close", int)()
        return Response(int(started[-1][0][:3]), started[-1][1], content)


def chunks(pieces):
    return [*(b"%x\r\n%b\r\n" % (len(each), each) for each in pieces if each), b"0\r\n\r\n"]


def head(first_line, lines):
    return "\r\n".join(
        [first_line, *(f"{name}: {value}" for name, value in lines), "\r\n"]
    ).encode()


class GateBodies(BodyAdapter):
    def _post(self, path, peer, lines, pieces):
        gate = FakeGate(self.limiter)
        client = gate.connect(peer)
        is_chunked = ("Transfer-Encoding", "chunked") in lines
        client.send(
            head(f"POST {path} HTTP/1.1", lines), *(chunks(pieces) if is_chunked else pieces)
        )
        for backend in gate.backends:
            [(_, _, headers, body)] = requests_in(backend.take())
            self.seen.append((dict(headers), body))
            status, lines, pieces = self.answer
            if "Content-Length" not in dict(lines):
                lines, pieces = [*lines, ("Transfer-Encoding", "chunked")], chunks(pieces)
            backend.send(
                head(f"HTTP/1.1 {status} Wanted", lines), *pieces[: -1 if self.leaves else None]
            )
        if self.leaves:
            client.hang_up()
            raise Left
        [response] = responses_in(client.take())
        return response


BODY_ADAPTERS = {"asgi": AsgiBodies, "wsgi": WsgiBodies, "gate": GateBodies}
