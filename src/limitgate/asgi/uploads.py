"""An ASGI request whose body a policy needs, and the response if its tokens are counted."""

from limitgate._core.errors import ClientLeft
from limitgate._http.meter import Meter
from limitgate._http.uploads import Upload
from limitgate.asgi.messages import App, Message, Receive, Scope, Send

_REPLACED = (b"accept-encoding", b"content-length", b"transfer-encoding")


async def read_body(upload: Upload, receive: Receive) -> Receive:
    """Gives a `receive` that begins with the same body again."""
    has_more = is_untaken = upload.request.raw["type"] == "http"
    while has_more and upload.is_wanted():
        if (message := await receive())["type"] != "http.request":
            raise ClientLeft
        upload.add(message.get("body", b""))
        has_more = message.get("more_body", False)
    upload.finish()

    async def receive_again() -> Message:
        nonlocal is_untaken
        if not is_untaken:
            return await receive()
        is_untaken = False
        return {"type": "http.request", "body": upload.take(), "more_body": has_more}

    return receive_again


async def serve_admitted(
    app: App, upload: Upload, scope: Scope, receive: Receive, send: Send
) -> None:
    """With its first two arguments given, this is an app."""
    upload.release()
    if (meter := upload.meter()) is None:
        return await app(scope, receive, send)
    kept = [line for line in scope["headers"] if line[0].lower() not in _REPLACED]
    length = b"%d" % upload.request.body.length
    scope["headers"] = [*kept, (b"accept-encoding", b"identity"), (b"content-length", length)]

    async def send_metered(message: Message) -> None:
        await send(_metered(meter, message))

    try:
        await app(scope, receive, send_metered)
    except Exception:
        meter.end(500)
        raise
    finally:
        meter.end()


def _metered(meter: Meter, message: Message) -> Message:
    if message["type"] == "http.response.start":
        lines = meter.begin(message["status"], list(message.get("headers", ())))
        return {**message, "headers": lines}
    if message["type"] == "http.response.body":
        is_last = not message.get("more_body")
        return {**message, "body": meter.feed(bytes(message.get("body", b"")), is_last)}
    return message
