import io
import sys
from wsgiref.util import FileWrapper

import pytest
from flask import Flask, request

from limitgate import Limiter, RateLimited
from limitgate.wsgi import RateLimitMiddleware
from tests.support import late_refusals
from tests.support.adapters import A, WsgiAdapter, call_wsgi, wsgi_environ
from tests.support.servers import ROOT, Process, fetch, free_port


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


class Chunks:
    def __init__(self, chunks):
        self.chunks, self.taken, self.closed = chunks, 0, 0

    def __iter__(self):
        for chunk in self.chunks:
            self.taken += 1
            if isinstance(chunk, Exception):
                raise chunk
            yield chunk

    def close(self):
        self.closed += 1


def limited_around(chunks, algorithm):
    def app(environ, start_response):
        start_response("200 OK", [])
        return chunks

    return RateLimitMiddleware(app, limit=1, algorithm=algorithm)


@pytest.mark.parametrize("algorithm", ["fixed-window", "concurrency"])
@pytest.mark.parametrize("sent", [[], [b"a"], [b"", b"a"], [b"a", b"", b"b"]])
def test_a_body_is_read_at_the_servers_pace_and_closed_once(algorithm, sent):
    limited = limited_around(chunks := Chunks(sent), algorithm)
    body = limited(wsgi_environ(), lambda *head: None)
    assert chunks.taken == 0
    assert (list(body), chunks.closed) == (sent, 0)
    body.close()
    assert chunks.closed == 1
    assert limited.limiter.peek(A).allowed == (algorithm == "concurrency")


def test_a_body_that_fails_at_once_is_closed_and_frees_its_slot():
    limited = limited_around(chunks := Chunks([KeyError()]), "concurrency")
    with pytest.raises(KeyError):
        call_wsgi(limited, wsgi_environ())
    assert chunks.closed == 1
    assert limited.limiter.peek(A)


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
        WsgiAdapter(key=lambda request: Awaitable()).send()


@pytest.mark.parametrize("path", late_refusals.BEFORE_THE_HEAD)
@pytest.mark.parametrize(
    ("fields", "left"),
    [({}, 4), ({"count": 429}, 4), ({"count": 200}, 5), ({"algorithm": "concurrency"}, 5)],
)
def test_a_refusal_before_the_head_is_the_standard_429(new_store, path, fields, left):
    limiter = Limiter("5/minute", **fields, **new_store())
    limited = RateLimitMiddleware(late_refusals.app, limiter=limiter)
    response = call_wsgi(limited, wsgi_environ(path))
    assert (response.status, response.json()["policy"]) == (429, "1/hour")
    assert (response["X-RateLimit-Limit"], response["Content-Type"]) == ("1", "application/json")
    assert limiter.peek(A).remaining == left


def test_a_refusal_after_a_byte_is_left_to_the_server(new_store):
    limiter = Limiter("1/minute", algorithm="concurrency", **new_store())
    with pytest.raises(RateLimited):
        call_wsgi(RateLimitMiddleware(late_refusals.app, limiter=limiter), wsgi_environ("/midway"))
    assert limiter.peek(A)


def test_gunicorn_sends_a_late_refusal_and_may_split_the_root_at_its_slash():
    port = free_port()
    command = sys.executable, "-m", "gunicorn", "-b", f"127.0.0.1:{port}"
    app = "tests.support.late_refusals:limited()"
    with Process(*command, app, port=port, cwd=ROOT, env={"SCRIPT_NAME": "/api/"}):
        for path in late_refusals.BEFORE_THE_HEAD:
            response = fetch(port, "/api" + path)
            assert (response.status, response.json()["policy"]) == (429, "1/hour")
            assert response.all("Content-Type") == ["application/json"]
        health = fetch(port, "/api/health")
        assert (health.status, "X-RateLimit-Limit" in health) == (200, False)
