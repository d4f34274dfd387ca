"""The request as users' functions see it, and how those functions are called."""

from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlencode

from limitgate._core.view import Client, DescribedRequest, RequestView


class Request:
    """What `key`, `cost`, `tier`, `skip` and `on_limited` functions get. Build one to test them."""

    __slots__ = ("_view",)

    def __init__(
        self,
        method: str = "GET",
        path: str = "/",
        *,
        ip: str = "127.0.0.1",
        headers: Mapping[str, str] | None = None,
        query: str | Mapping[str, object] = "",
    ) -> None:
        lines = {name.lower(): [value] for name, value in (headers or {}).items()}
        text = query.removeprefix("?") if isinstance(query, str) else urlencode(query, doseq=True)
        target = f"{path}{'&' if '?' in path else '?'}{text}" if text else path
        self._view: RequestView = DescribedRequest(method.upper(), target, ip, lines)
        self._view.client = Client(ip.encode(), -1, False)

    @property
    def method(self) -> str:
        return self._view.method

    @property
    def path(self) -> str:
        """Percent-decoded, and relative to the app's root."""
        return self._view.path

    @property
    def host(self) -> str:
        """The host's name in lower case, without its port."""
        return self._view.host()

    @property
    def ip(self) -> str:
        """The client's address, after trusted proxies; "" if it has none."""
        return self._view.client.ip()

    @property
    def raw(self) -> Any:
        """The ASGI scope or the WSGI environ."""
        return self._view.raw

    def header(self, name: str) -> str | None:
        """A header's value. Repeated lines are joined by commas."""
        return self._view.header(name.lower())

    def arg(self, name: str) -> str | None:
        """A query argument's first value."""
        return next(iter(self._view.args(name)), None)

    def cookie(self, name: str) -> str | None:
        """A cookie's value; `None` if it is missing, escaped, or repeated with other values."""
        return self._view.cookie(name)

    def __repr__(self) -> str:
        return f"<Request {self.method} {self.path!r}>"


class Pending(TypeError):
    """A function answered with an awaitable. This is also the wait for that answer."""

    def __init__(self, answers: dict[int, Any], function_id: int) -> None:
        super().__init__("async key, cost, tier and skip functions work under ASGI only")
        self._answers = answers
        self._function_id = function_id

    def block(self) -> None:
        raise self

    async def start(self) -> None:
        self._answers[self._function_id] = await self._answers[self._function_id]


def request_of(view: RequestView) -> Request:
    request = Request.__new__(Request)
    request._view = view
    return request


def ask(function: Callable[[Any], Any], view: RequestView) -> Any:
    """What a user's function says of a request. Each is called at most once."""
    if view.answers is None:
        view.answers = {}
    elif id(function) in view.answers:
        return view.answers[id(function)]
    answer = view.answers[id(function)] = function(request_of(view))
    if hasattr(answer, "__await__"):
        raise Pending(view.answers, id(function))
    return answer
