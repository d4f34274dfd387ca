"""Reading a WSGI environ."""

import functools
import re
from collections.abc import Callable, Iterable
from typing import Any

from limitgate._core.view import RequestView

Environ = dict[str, Any]
StartResponse = Callable[..., Any]
App = Callable[[Any, Any], Iterable[bytes]]

#: Where the app finds the decision.
DECISION = "limitgate.decision"

# A comma with a space, a quote or a parameter: the marks of a value such as an OAuth header.
_ONE_LINE = re.compile(r', |"|=[^=,]')


class WsgiRequest(RequestView):
    def query(self) -> str:
        return _utf8(self.raw.get("QUERY_STRING", ""))

    def sent_path(self) -> str:
        sent: str = self.raw.get("RAW_URI") or self.raw.get("REQUEST_URI") or ""
        root = self.raw.get("SCRIPT_NAME", "")
        return sent.partition("?")[0].removeprefix(root) if sent.startswith("/") else self.path

    def lines(self, name: str) -> list[str]:
        """Servers join repeated lines with a bare comma, which a single line seldom holds."""
        value = dict.get(self.raw, _variable_for(name))
        if value is None:
            return []
        return value.split(",") if "," in value and not _ONE_LINE.search(value) else [value]

    def header(self, name: str) -> str | None:
        value: str | None = dict.get(self.raw, _variable_for(name))
        return value


@functools.lru_cache(1024)
def _variable_for(header: str) -> str:
    name = header.upper().replace("-", "_")
    return name if name in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{name}"


def read_environ(environ: Environ) -> WsgiRequest:
    # Compiled, `dict.get` is a direct call, and takes a subclass too.
    given, peer = dict.get(environ, "PATH_INFO", ""), dict.get(environ, "REMOTE_ADDR")
    path = given if type(given) is str else given[:]
    if not path or path[0] != "/":  # A SCRIPT_NAME that ends in a slash has taken it.
        path = f"/{path}"
    request = WsgiRequest.__new__(WsgiRequest)
    request.fill(environ, environ["REQUEST_METHOD"], path if path.isascii() else _utf8(path), peer)
    return request


def _utf8(text: str) -> str:
    """WSGI holds bytes as Latin-1 text."""
    return text.encode("latin-1", "replace").decode(errors="replace")
