"""Calling ASGI and WSGI apps in this process, with no server in between."""

import asyncio
import io
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from benchmarks.harness import Batch

SMALL = [("host", "example.test"), ("accept", "*/*")]
BROWSER = [
    ("host", "example.test"),
    ("user-agent", "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/140.0 Safari/537.36"),
    ("accept", "text/html,application/xhtml+xml,application/xml;q=0.9,image/webp,*/*;q=0.8"),
    ("accept-encoding", "gzip, deflate, br, zstd"),
    ("accept-language", "en-US,en;q=0.9"),
    ("cookie", f"session={'a' * 120}; theme=dark"),
    ("referer", "https://example.test/"),
    *((f"sec-fetch-{name}", "same-origin") for name in ("dest", "mode", "site", "user")),
]
LOOP = asyncio.new_event_loop()


class Visit(NamedTuple):
    path: str = "/items"
    peer: str = "203.0.113.7"
    headers: list[tuple[str, str]] = SMALL
    query: str = ""


ONE_CLIENT = [Visit()]


def _check(status: int, names: Iterable[str], expected: int, limited: bool) -> None:
    assert status == expected, status
    assert ("x-ratelimit-remaining" in map(str.lower, names)) == limited


def asgi(
    app: Any, visits: list[Visit] = ONE_CLIENT, limited: bool = True, status: int = 200
) -> Batch:
    scopes = itertools.cycle(
        [
            {
                "type": "http",
                "http_version": "1.1",
                "method": "GET",
                "scheme": "http",
                "path": visit.path,
                "raw_path": visit.path.encode(),
                "root_path": "",
                "query_string": visit.query.encode(),
                "headers": [(name.encode(), value.encode()) for name, value in visit.headers],
                "client": (visit.peer, 50000),
            }
            for visit in visits
        ]
    )
    last = {}

    async def receive() -> dict[str, Any]:
        return {"type": "http.request"}

    async def send(message: dict[str, Any]) -> None:
        last[message["type"]] = message

    async def calls(size: int) -> None:
        for scope in itertools.islice(scopes, size):
            await app({**scope, "state": {}}, receive, send)
        start = last["http.response.start"]
        _check(start["status"], (name.decode() for name, _ in start["headers"]), status, limited)

    return lambda size: LOOP.run_until_complete(calls(size))


def repeated(call: Callable[..., object], *arguments: object) -> Batch:
    """For a call whose answer must be true."""

    def batch(size: int) -> None:
        for _ in range(size):
            assert call(*arguments)

    return batch


def _environs(visits: list[Visit]) -> Iterator[dict[str, Any]]:
    for visit in visits:
        yield {
            "REQUEST_METHOD": "GET",
            "SCRIPT_NAME": "",
            "PATH_INFO": visit.path,
            "QUERY_STRING": visit.query,
            "SERVER_NAME": "example.test",
            "SERVER_PORT": "80",
            "SERVER_PROTOCOL": "HTTP/1.1",
            "REMOTE_ADDR": visit.peer,
            "wsgi.url_scheme": "http",
            "wsgi.input": io.BytesIO(),
            **{f"HTTP_{name.upper().replace('-', '_')}": value for name, value in visit.headers},
        }


def wsgi(
    app: Any, visits: list[Visit] = ONE_CLIENT, limited: bool = True, status: int = 200
) -> Batch:
    environs = itertools.cycle(list(_environs(visits)))
    last: list[Any] = []

    def start_response(*head: Any) -> None:
        last[:] = head

    def batch(size: int) -> None:
        for environ in itertools.islice(environs, size):
            body = app({**environ}, start_response)
            for _ in body:
                pass
            getattr(body, "close", int)()
        _check(int(last[0][:3]), (name for name, _ in last[1]), status, limited)

    return batch
