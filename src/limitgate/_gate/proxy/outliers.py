"""Telling a backend that fails from a request that fails on every backend.

A client can provoke errors, and can steer its requests. So errors only raise a suspicion, and the
gate confirms it with a request of its own to the suspect and to another endpoint.
"""

import asyncio
import contextlib

from limitgate._gate.proxy.upstream import Endpoint

_TIMEOUT_S = 5.0
_ERRORS = (b"502", b"503", b"504")


async def fails_alone(suspect: Endpoint, other: Endpoint, request: bytes) -> bool:
    """Whether only the suspect answers this request with an error."""
    with contextlib.suppress(OSError, EOFError):
        async with asyncio.timeout(_TIMEOUT_S):
            return await _fails(suspect, request) and not await _fails(other, request)
    return False


async def _fails(endpoint: Endpoint, request: bytes) -> bool:
    (host, port), tls = endpoint.address, endpoint.backend.tls
    name = endpoint.backend.address.host if tls else None
    if port is None:
        reader, writer = await asyncio.open_unix_connection(host)
    else:
        reader, writer = await asyncio.open_connection(host, port, ssl=tls, server_hostname=name)
    try:
        writer.write(request)
        return (await reader.readexactly(len(b"HTTP/1.1 200"))).endswith(_ERRORS)
    finally:
        writer.transport.abort()
