"""Reading a WSGI environ, and sending a reply."""

from collections.abc import Callable, Iterable
from http import HTTPStatus
from typing import Any

from limitgate.request.view import Request
from limitgate.responses import Reply

Environ = dict[str, Any]
StartResponse = Callable[..., Any]
App = Callable[[Any, Any], Iterable[bytes]]

#: Where the app finds the decision.
DECISION = "limitgate.decision"

_UNPREFIXED = {"content-type": "CONTENT_TYPE", "content-length": "CONTENT_LENGTH"}
_STATUS_LINES = {status.value: f"{status.value} {status.phrase}" for status in HTTPStatus}


class WsgiRequest(Request):
    @property
    def query(self) -> str:
        return _utf8(self.raw.get("QUERY_STRING", ""))

    @property
    def sent_path(self) -> str:
        sent: str = self.raw.get("RAW_URI") or self.raw.get("REQUEST_URI") or ""
        root = self.raw.get("SCRIPT_NAME", "")
        return sent.partition("?")[0].removeprefix(root) if sent.startswith("/") else self.path

    def lines(self, name: str) -> list[str]:
        """Servers join repeated lines with a bare comma, which a single line seldom holds."""
        value = self._joined(name)
        if value is None:
            return []
        return value.split(",") if "," in value and ", " not in value else [value]

    def header(self, name: str) -> str | None:
        return self._joined(name.lower())

    def _joined(self, name: str) -> str | None:
        key = _UNPREFIXED.get(name) or f"HTTP_{name.upper().replace('-', '_')}"
        value: str | None = self.raw.get(key)
        return value


def read_environ(environ: Environ) -> WsgiRequest:
    path = environ.get("PATH_INFO") or "/"
    method, peer = environ["REQUEST_METHOD"], environ.get("REMOTE_ADDR")
    return WsgiRequest(environ, method, path if path.isascii() else _utf8(path), peer)


def _utf8(text: str) -> str:
    """WSGI holds bytes as Latin-1 text."""
    return text.encode("latin-1", "replace").decode(errors="replace")


def send_reply(reply: Reply[str], start_response: StartResponse) -> list[bytes]:
    start_response(_STATUS_LINES[reply.status], reply.headers)
    return [reply.body]
