import io
from wsgiref.util import FileWrapper

import pytest
from flask import Flask, request

from limitgate.wsgi import RateLimitMiddleware
from tests.support.doors import WsgiDoor, call_wsgi, wsgi_environ


def test_a_flask_app():
    app = Flask(__name__)
    app.wsgi_app = RateLimitMiddleware(app.wsgi_app, limit=2)
    app.get("/")(lambda: {"left": request.environ["limitgate.decision"].remaining})
    client = app.test_client()
    responses = [client.get(path) for path in ("/", "/absent", "/")]
    assert [response.status_code for response in responses] == [200, 404, 429]
    assert responses[0].json == {"left": 1}


@pytest.mark.parametrize("algorithm", ["fixed-window", "concurrency"])
def test_a_file_response_keeps_its_wrapper(algorithm):
    file = io.BytesIO(b"content")

    def app(environ, start_response):
        start_response("200 OK", [])
        return environ["wsgi.file_wrapper"](file)

    limited = RateLimitMiddleware(app, limit=1, algorithm=algorithm)
    body = limited(wsgi_environ() | {"wsgi.file_wrapper": FileWrapper}, lambda *head: None)
    assert type(body) is FileWrapper
    body.close()
    assert file.closed
    assert limited.limiter.peek("203.0.113.7").allowed == (algorithm == "concurrency")


def test_a_generator_may_start_its_response_late_and_again():
    def app(environ, start_response):
        start_response("200 OK", [])
        start_response("500 Oops", [], exc_info=(None, None, None))
        yield b"late"

    response = call_wsgi(RateLimitMiddleware(app), wsgi_environ())
    assert (response.status, response["X-RateLimit-Remaining"], response.body) == (
        500,
        "59",
        b"late",
    )


def test_an_async_callable_is_refused_by_name():
    class Awaitable:
        def __await__(self):
            yield

    with pytest.raises(TypeError, match="under ASGI only"):
        WsgiDoor(key=lambda request: Awaitable()).send()
