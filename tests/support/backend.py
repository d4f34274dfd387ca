"""The backend behind real gates."""

import asyncio
import zlib

from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route, WebSocketRoute


def blocks(megabytes):
    """Content in which a lost, repeated or reordered block shows."""
    filler = bytes(range(256)) * 4096
    return (b"%8d" % number + filler[8:] for number in range(megabytes))


def checksum(pieces):
    crc = 0
    for piece in pieces:
        crc = zlib.crc32(piece, crc)
    return crc


async def echo(request):
    crc = size = 0
    async for piece in request.stream():
        crc, size = zlib.crc32(piece, crc), size + len(piece)
    await asyncio.sleep(float(request.query_params.get("sleep", 0)))
    seen = {"method": request.method, "target": request.scope["raw_path"].decode()}
    seen |= {"query": request.url.query, "size": size, "crc": crc}
    response = JSONResponse(seen, int(request.query_params.get("status", 200)))
    response.raw_headers += [(b"set-cookie", b"a=1"), (b"set-cookie", b"b=2")]
    return response


async def download(request):
    async def content():
        for block in blocks(int(request.query_params["mb"])):
            yield block

    return StreamingResponse(content())


async def events(request):
    async def content():
        yield b"data: first\n\n"
        await asyncio.sleep(3600)

    return StreamingResponse(content(), media_type="text/event-stream")


async def mirror(websocket):
    await websocket.accept(subprotocol="chat")
    while (message := await websocket.receive_bytes()) != b"bye":
        await websocket.send_bytes(message)
    await websocket.close(4000, "asked")


app = Starlette(
    routes=[
        Route("/download", download),
        Route("/events", events),
        Route("/headers", lambda request: JSONResponse(dict(request.headers))),
        Route("/empty", lambda request: Response(status_code=int(request.query_params["status"]))),
        WebSocketRoute("/socket", mirror),
        Route("/{path:path}", echo, methods=["GET", "POST", "PUT", "DELETE"]),
    ]
)
