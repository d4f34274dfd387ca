"""The access log: one JSON object a line, which `limitgate replay` reads."""

import time

import msgspec

from limitgate._gate.http1.heads import NO_HEAD
from limitgate._gate.logs import LogWriter
from limitgate._gate.proxy.exchange import Exchange

_BLOCK_BYTES = 65_536
# These keep a line short enough for a pipe to take it in one piece.
_MAX_PATH_CHARACTERS, _MAX_HOST_CHARACTERS = 1024, 255


class _Entry(msgspec.Struct, gc=False, omit_defaults=True):
    """It holds no query and no header, as those may be keys."""

    time: float
    client: str
    method: str | None
    host: str
    path: str | None
    status: int
    duration_ms: float
    policy: str | None
    key: str | None = None


class AccessLog:
    """Gathers lines, and gives them to the writer in blocks."""

    def __init__(self, writer: LogWriter) -> None:
        self.writer = writer
        self._encode_into = msgspec.json.Encoder().encode_into
        self._lines = bytearray()
        #: The Unix time at which the monotonic clock was at zero.
        self._epoch_us = 0
        self.flush()

    def add(self, exchange: Exchange) -> None:
        request, was_read = exchange.request, exchange.head is not NO_HEAD
        host = request.host()
        entry = _Entry(
            (self._epoch_us + exchange.began_us) / 1e6,
            exchange.client_ip(),
            request.method if was_read else None,
            host[:_MAX_HOST_CHARACTERS],
            request.sent_path()[:_MAX_PATH_CHARACTERS] if was_read else None,
            exchange.final_status(),
            exchange.age_us() / 1e3,
            exchange.policy_name(),
            exchange.refused_fingerprint(),
        )
        self._encode_into(entry, self._lines, -1)
        self._lines.append(ord("\n"))
        if len(self._lines) >= _BLOCK_BYTES:
            self.flush()

    def flush(self) -> None:
        self._epoch_us = (time.time_ns() - time.monotonic_ns()) // 1000
        if self._lines:
            self.writer.write(bytes(self._lines))
            self._lines.clear()
