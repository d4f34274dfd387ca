"""One request a minute, on a clock that stands still: 200, then 429."""

from wsgiref.util import setup_testing_defaults

from limitgate.wsgi import RateLimitMiddleware


def hello(environ, start_response):
    start_response("200 OK", [("Content-Type", "text/plain")])
    return [b"Hello"]


app = RateLimitMiddleware(hello, limit=1, clock=lambda: 1000)

for _ in range(2):
    environ = {"REMOTE_ADDR": "203.0.113.7"}
    setup_testing_defaults(environ)
    app(environ, lambda status, headers: print(status, dict(headers)))
