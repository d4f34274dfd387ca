"""Sends fake requests through each adapter, to an app that answers as the request asks.

`X-Want-Status` and `X-Want-Header: Name=value` shape the app's response.
"""

import asyncio
import json
from dataclasses import dataclass
from urllib.parse import unquote
from wsgiref.util import setup_testing_defaults
from wsgiref.validate import validator

from limitgate import asgi, wsgi

A, B, PROXY = "203.0.113.7", "203.0.113.8", "192.0.2.10"

#: What only some adapters can do, and a test may ask for with the marker `needs`.
ABILITIES = {
    "matching": "chooses policies by the request's path, method and host",
    "response": "sees the app's response",
    "app": "runs in the app's process, so it knows the app's root and sees what the app raises",
    "route": "is a route limit, with a key, cost and tier of its own",
}


@dataclass
class Response:
    status: int
    lines: list[tuple[str, str]]
    body: bytes

    def all(self, name):
        return [value for found, value in self.lines if found.lower() == name.lower()]

    def __getitem__(self, name):
        [value] = self.all(name)
        return value

    def __contains__(self, name):
        return bool(self.all(name))

    def json(self):
        return json.loads(self.body)


def wanted(headers):
    """The status and headers that a request's headers ask the app for."""
    extra = [
        tuple(each.split("=", 1)) for each in headers.get("x-want-header", "").split("|") if each
    ]
    return int(headers.get("x-want-status", 200)), [("Content-Type", "text/plain"), *extra]


class FakeAdapter:
    """An adapter is made from `limiter=`, and turns a request into a `Response` in `_send`."""

    #: Which of `ABILITIES` this adapter has.
    abilities = frozenset({"matching", "response", "app"})
    #: How many requests have reached the app.
    calls = 0
    #: A function that the app calls before it answers.
    handler = None

    def serve(self, headers):
        """The app behind every adapter. Gives the status and the headers of its response."""
        self.calls += 1
        if self.handler:
            self.handler()
        return wanted({name.lower(): value for name, value in headers})

    def send(self, target="/", method="GET", peer=A, headers=(), root=""):
        lines = list(headers.items() if isinstance(headers, dict) else headers)
        if not any(name.lower() == "host" for name, _ in lines):
            lines.append(("Host", "example.test"))
        return self._send(target, method, peer, lines, root)

    def statuses(self, *targets, **request):
        return [self.send(target, **request).status for target in targets]


def http_scope(target="/", method="GET", peer=A, lines=(), root=""):
    path, _, query = target.partition("?")
    return {
        "type": "http",
        "method": method,
        "path": root + unquote(path),
        "raw_path": (root + path).encode(),
        "root_path": root,
        "query_string": query.encode(),
        "headers": [(name.lower().encode(), value.encode("latin-1")) for name, value in lines],
        "client": None if peer is None else (peer, 50000),
    }


async def call_asgi(app, scope, incoming=({"type": "http.request"},)):
    """The messages that an app sends."""
    sent, waiting, ended = [], list(incoming), asyncio.Event()

    async def receive():
        if waiting:
            return waiting.pop(0)
        await ended.wait()
        return {"type": f"{scope['type']}.disconnect"}

    async def send(message):
        sent.append(message)
        is_last = message["type"].endswith(".response.body") and not message.get("more_body")
        if is_last or message["type"] == "websocket.close":
            ended.set()

    await app(scope, receive, send)
    return sent


def asgi_response(app, scope):
    start, *body = asyncio.run(call_asgi(app, scope))
    lines = [(name.decode(), value.decode()) for name, value in start["headers"]]
    content = b"".join(part.get("body", b"") for part in body)
    return Response(start["status"], lines, content)


class AsgiAdapter(FakeAdapter):
    def __init__(self, **options):
        self.middleware = asgi.RateLimitMiddleware(self._app, **options)

    async def _app(self, scope, receive, send):
        self.decision = scope.get("state", {}).get("rate_limit")
        status, lines = self.serve(
            (name.decode(), value.decode("latin-1")) for name, value in scope["headers"]
        )
        headers = [(name.encode(), value.encode()) for name, value in lines]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": b"ok"})

    def _send(self, *request):
        return asgi_response(self.middleware, http_scope(*request))


def wsgi_environ(target="/", method="GET", peer=A, lines=(), root=""):
    if root.endswith("/"):  # gunicorn takes the root off the path, with its final slash.
        target = target[1:]
    path, _, query = target.partition("?")
    environ = {
        "REQUEST_METHOD": method,
        "SCRIPT_NAME": root,
        "PATH_INFO": unquote(path, "latin-1"),
        "RAW_URI": root + target,
        "QUERY_STRING": query,
    }
    if peer is not None:
        environ["REMOTE_ADDR"] = peer
    for name, value in lines:
        key = "HTTP_" + name.upper().replace("-", "_")
        joint = ";" if key == "HTTP_COOKIE" else ","
        environ[key] = environ[key] + joint + value if key in environ else value
    setup_testing_defaults(environ)
    return environ


def call_wsgi(app, environ):
    started = []

    def start_response(status, lines, exc_info=None):
        assert exc_info or not started, "a response can be started again only with exc_info"
        started.append((status, lines))

    body = app(environ, start_response)
    try:
        content = b"".join(body)
    finally:
        getattr(body, "close", int)()
    status, lines = started[-1]
    return Response(int(status[:3]), lines, content)


def _validated(app):
    """The validator refuses a root with a final slash, which gunicorn passes on all the same."""

    def checked(environ, start_response):
        chosen = app if environ["SCRIPT_NAME"].endswith("/") else validator(app)
        return chosen(environ, start_response)

    return checked


class WsgiAdapter(FakeAdapter):
    def __init__(self, **options):
        self.middleware = wsgi.RateLimitMiddleware(_validated(self._app), **options)

    def _app(self, environ, start_response):
        self.decision = environ.get("limitgate.decision")
        status, lines = self.serve(
            (key[5:].replace("_", "-"), value) for key, value in environ.items()
        )
        start_response(f"{status} Wanted", lines)
        return [b"ok"]

    def _send(self, *request):
        return call_wsgi(_validated(self.middleware), wsgi_environ(*request))
