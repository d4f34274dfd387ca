"""Reading an ASGI scope and an app's messages, and sending a reply."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from limitgate._core.view import RequestView
from limitgate._http.context import NO_RESPONSE, Context
from limitgate._http.responses import Reply

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Any, Any, Any], Awaitable[None]]

#: The messages that carry a response's headers.
STARTS = frozenset(("http.response.start", "websocket.accept", "websocket.http.response.start"))

#: Codes for closing a WebSocket.
POLICY_VIOLATION, TRY_AGAIN_LATER = 1008, 1013


class AsgiRequest(RequestView):
    def query(self) -> str:
        return bytes(self.raw.get("query_string", b"")).decode(errors="replace")

    def sent_path(self) -> str:
        if not (sent := self.raw.get("raw_path")):
            return self.path
        return below(self.raw.get("root_path", ""), sent.partition(b"?")[0].decode("latin-1"))

    def lines(self, name: str) -> list[str]:
        found, wanted = [], name.encode()
        for key, value in dict.get(self.raw, "headers", ()):
            if len(key) == len(wanted) and (key == wanted or key.lower() == wanted):
                found.append(value.decode("latin-1").strip(" \t"))
        return found


def read_scope(scope: Any) -> AsgiRequest:
    # Compiled, `dict.get` is a direct call, and takes a subclass too.
    path, client, root = scope["path"], dict.get(scope, "client"), dict.get(scope, "root_path")
    if root:
        path = below(root, path)
    request = AsgiRequest.__new__(AsgiRequest)
    request.fill(scope, dict.get(scope, "method", "GET"), path, client[0] if client else None)
    return request


def below(root: str, path: str) -> str:
    """uvicorn puts the root before the path as it is, even if it ends in a slash."""
    for prefix in (root, root.rstrip("/")):
        if path.startswith(f"{prefix}/"):
            return path[len(prefix) :]
    return "/" if path == root.rstrip("/") else path


def count_down(context: Context, message: Message) -> None:
    """Free a request's slots if this message has the last of its response's body."""
    if message["type"] == "http.response.body":
        context.count_down(len(message.get("body", b"")))
        if not message.get("more_body"):
            context.end(NO_RESPONSE)


async def send_reply(reply: Reply, scope: Scope, send: Send) -> None:
    """Answer a request, or a WebSocket handshake whose `websocket.connect` has been received."""
    response = "http.response"
    if scope["type"] == "websocket":
        response = "websocket.http.response"
        if response not in (scope.get("extensions") or ()):
            return await send({"type": "websocket.close", "code": POLICY_VIOLATION})
    await send({"type": f"{response}.start", "status": reply.status, "headers": reply.headers})
    await send({"type": f"{response}.body", "body": reply.body})
