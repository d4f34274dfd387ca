"""The request as users' functions see it."""

from collections.abc import Mapping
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
        lines = {str.lower(name): [_plain(value)] for name, value in (headers or {}).items()}
        text = query.removeprefix("?") if isinstance(query, str) else urlencode(query, doseq=True)
        path, ip = _plain(path), _plain(ip)
        target = f"{path}{'&' if '?' in path else '?'}{text}" if text else path
        self._view: RequestView = DescribedRequest(str.upper(method), target, ip, lines)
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
        return self._view.header(str.lower(name))

    def arg(self, name: str) -> str | None:
        """A query argument's first value."""
        return next(iter(self._view.args(_plain(name))), None)

    def cookie(self, name: str) -> str | None:
        """A cookie's value; `None` if it is missing, escaped, or repeated with other values."""
        return self._view.cookie(_plain(name))

    def __repr__(self) -> str:
        return f"<Request {self.method} {self.path!r}>"


def _plain(text: str) -> str:
    """Compiled code takes no subclass of `str`, such as an enum. Other types raise `TypeError`."""
    return str.__str__(text)
