"""Reading a request's body before its app does, with a bound on the memory of all such bodies."""

import sys
import threading
from collections import Counter
from typing import Final, Self

from limitgate._core.errors import BodyRefused
from limitgate._core.process import ForkLocal
from limitgate._core.view import RequestView
from limitgate._http import headers
from limitgate._http.context import Context
from limitgate._http.meter import Meter
from limitgate._request.bodies import RequestBody

#: A body of up to this size is always read, as a head is. So large ones cannot keep logins out.
_SMALL_BYTES: Final = 65_536
_LEAST_ROOM_BYTES: Final = 256 << 20


class _Held:
    """The bytes of this process's large bodies, in all and by client."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._total = 0
        self._by_client: Counter[bytes] = Counter()

    def change(self, client: bytes, size: int, room: int) -> bool:
        """Tells whether they still fit in `room`, of which one client may take a quarter."""
        with self._lock:
            self._total += size
            held = self._by_client[client] = self._by_client[client] + size
            if not held:
                del self._by_client[client]
            return self._total <= room and held <= room // 4


_held = ForkLocal(_Held)


class Upload:
    """An adapter adds what comes while this `is_wanted`, and then calls `finish`.

    A body that is refused is not read to its end. If only policies in shadow asked for it, the
    request goes on, and the adapter passes the rest on after what it has taken.
    """

    def __init__(self, request: RequestView, context: Context) -> None:
        self.request = request
        length = request.header("content-length") or ""
        #: Its Content-Length, or -1.
        self.declared_bytes = headers.content_length([("content-length", length)])
        self._context = context
        self._max_bytes: int = context.guard.plan().settings.max_body
        self._read = bytearray()
        self._counted = self._taken = 0
        self._refusal: BodyRefused | None = None
        if (request.header("content-encoding") or "identity").lower() != "identity":
            self._refusal = BodyRefused("a compressed body cannot be read here", 415)
        self._check_size(self.declared_bytes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.release()

    def is_wanted(self) -> bool:
        return self._refusal is None

    def add(self, data: bytes) -> None:
        self._read += data
        if (size := len(self._read)) > _SMALL_BYTES and not self._hold(size):
            self._refusal = BodyRefused("too many large bodies are being read; try again", 503)
        self._check_size(size)

    def finish(self) -> None:
        content_type = self.request.header("content-type") or ""
        self.request.body = RequestBody(bytes(self._read), content_type, self._refusal)
        self._read.clear()

    def take(self, most: int = sys.maxsize) -> bytes:
        """The next of what the app is to get, once the policies have seen it."""
        body: RequestBody = self.request.body
        data = body.data[self._taken : self._taken + most]
        self._taken += len(data)
        if self._taken == body.length:
            body.data = b""
            body.forget()
        return data

    def meter(self) -> Meter | None:
        """For an admitted request; `None` if no policy counts its tokens."""
        call, charged = self.request.body.call, self._context.latest
        return None if call is None or charged is None else Meter(call, charged)

    def release(self) -> None:
        """The body is no longer ours to account for."""
        if self._counted:
            self._hold(0)

    def _hold(self, size: int) -> bool:
        change, self._counted = size - self._counted, size
        room = max(_LEAST_ROOM_BYTES, 4 * self._max_bytes)
        return _held.get().change(self.request.client.key, change, room)

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            self._refusal = BodyRefused(f"the body is over {self._max_bytes:,} bytes", 413)
