"""A WSGI request whose body a policy needs, and the response if its tokens are counted."""

import io
from collections.abc import Iterable, Iterator
from typing import Any

from limitgate._http.context import NO_RESPONSE
from limitgate._http.headers import Lines
from limitgate._http.meter import Meter
from limitgate._http.uploads import Upload
from limitgate.wsgi.bodies import close
from limitgate.wsgi.environ import App, Environ, StartResponse

_READ_BYTES = 65_536


def read_body(upload: Upload, environ: Environ) -> bool:
    """False if the client left. Without a length, the server must mark where the body ends."""
    left = upload.declared_bytes
    if left < 0 and not environ.get("wsgi.input_terminated"):
        left = 0
    try:
        while left and upload.is_wanted():
            size = _READ_BYTES if left < 0 else min(left, _READ_BYTES)
            if not (data := environ["wsgi.input"].read(size)):
                break
            upload.add(data)
            left -= len(data)
    except OSError:
        return False
    upload.finish()
    return left <= 0 or not upload.is_wanted()


class _Resumed(io.RawIOBase):
    """What has been read of a stream, and then its rest."""

    def __init__(self, start: bytes, rest: Any) -> None:
        self._start, self._rest = io.BytesIO(start), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._start.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def serve_admitted(
    app: App, upload: Upload, environ: Environ, start_response: StartResponse
) -> Iterable[bytes]:
    """With its first two arguments given, this is an app."""
    data = upload.take()
    upload.release()
    if data and upload.is_wanted():
        environ["wsgi.input"], environ["CONTENT_LENGTH"] = io.BytesIO(data), str(len(data))
        environ.pop("HTTP_TRANSFER_ENCODING", None)
    elif data:
        environ["wsgi.input"] = io.BufferedReader(_Resumed(data, environ["wsgi.input"]))
    if (meter := upload.meter()) is None:
        return app(environ, start_response)
    environ["HTTP_ACCEPT_ENCODING"] = "identity"
    return _Metered(meter, app, environ, start_response)


class _Metered:
    """An app's response, whose charges are settled before its last bytes go out."""

    def __init__(self, meter: Meter, app: App, environ: Environ, start: StartResponse) -> None:
        self._meter, self._start = meter, start
        try:
            self._body = app(environ, self._start_response)
        except Exception:
            self._end(500)
            raise

    def _start_response(self, status: str, lines: Lines, *exc_info: Any) -> Any:
        write = self._start(status, self._meter.begin(int(status[:3]), lines), *exc_info)
        return lambda chunk: write(self._pass(chunk, False))

    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._body:
                yield self._pass(chunk, False)
        except Exception:
            self._end(500)
            raise
        if rest := self._pass(b"", True):
            yield rest

    def close(self) -> None:
        try:
            close(self._body)
        finally:
            self._end(NO_RESPONSE)

    def _pass(self, chunk: bytes, is_last: bool) -> bytes:
        passed = self._meter.feed(chunk, is_last)
        self._meter.reservation.settle()
        return passed

    def _end(self, status: int) -> None:
        self._meter.end(status)
        self._meter.reservation.settle()
