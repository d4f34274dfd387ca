"""A WSGI app that raises `RateLimited` late, at the point that the request's path names."""

from limitgate import Limiter
from limitgate.wsgi import RateLimitMiddleware

BEFORE_THE_HEAD = ["/started", "/unstarted-generator", "/started-generator"]


def _overspend():
    with Limiter("1/hour", store="memory://").reserve("k", cost=2):
        pass


def app(environ, start_response):
    point = environ["PATH_INFO"].strip("/")

    def start():
        start_response("200 OK", [("Content-Type", "text/plain")])

    def body():
        if point == "started-generator":
            start()
        if point == "midway":
            yield b"first"
        _overspend()
        yield b"never"

    if not point.endswith("generator"):
        start()
    if point == "started":
        _overspend()
    return [b"ok"] if point == "health" else body()


def limited():
    return RateLimitMiddleware(app, exempt=["/health"])
