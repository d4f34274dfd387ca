"""The keys that tokens are verified with. Those in a file or at a URL are kept up to date.

Loading is done in a thread that ends with it, so no request waits, and a fork has nothing to mend.
"""

import contextlib
import math
import os
import socket
import threading
import time
from typing import Any, Final

from limitgate._config import key_files
from limitgate._config.key_files import SigningKey
from limitgate._config.tokens import Jwt
from limitgate._core.logs import Notice
from limitgate._core.process import process

REFRESH_S: Final = 300.0
#: The least time between two loads, whatever tokens arrive.
RETRY_S: Final = 10.0
TIMEOUT_S: Final = 5.0


class SigningKeys:
    def __init__(self, settings: Jwt) -> None:
        self._settings = settings
        self._url = settings.url
        #: Replaced whole, and only when the keys have changed.
        self.keys: list[SigningKey] = [] if self._url else settings.local_keys()
        self._is_fixed = bool(settings.secret) or key_files.is_pem(settings.public_key or "")
        self._tried_at = -math.inf
        #: The process that is loading, as a fork does not inherit the thread.
        self._loading_in: int | None = None
        self._due_at = time.monotonic() + REFRESH_S
        self._log_failure = Notice(
            "The keys for jwt could not be loaded (%s). The %d known keys stay in use, and other "
            "tokens count as missing.",
            every_s=60,
        )
        self._first_load = self._start_loading() if self._url else None

    def current(self) -> list[SigningKey]:
        if time.monotonic() >= self._due_at:
            self.refresh()
        return self.keys

    def refresh(self) -> None:
        """Start loading the keys, unless that is under way or was just tried."""
        is_due = not self._is_fixed and time.monotonic() >= self._tried_at + RETRY_S
        if is_due and self._loading_in != os.getpid():
            self._start_loading()

    def wait(self) -> None:
        """For a program that is starting: give the first load its time."""
        first, self._first_load = self._first_load, None
        if first is not None:
            first.join(TIMEOUT_S)

    def _start_loading(self) -> threading.Thread:
        self._tried_at, self._loading_in = time.monotonic(), os.getpid()
        self._due_at = self._tried_at + RETRY_S
        thread = threading.Thread(target=self._load, name="limitgate keys", daemon=True)
        thread.start()
        return thread

    def _load(self) -> None:
        try:
            keys = _fetch(self._url) if self._url else self._settings.local_keys()
        except Exception as error:
            self._log_failure(_cause(error), len(self.keys))
            return
        finally:
            self._loading_in = None
        if [vars(key) for key in keys] != [vars(key) for key in self.keys]:
            self.keys = keys
        self._due_at = time.monotonic() + REFRESH_S


def _cause(error: BaseException) -> str:
    """What went wrong. An error's own text is not used, as a URL may hold a secret."""
    if status := getattr(error, "code", None):
        return f"HTTP status {status}"
    if isinstance(reason := getattr(error, "reason", None), OSError):
        return _cause(reason)
    if isinstance(error, OSError):  # Only those of TLS have a reason, a constant's name.
        return str(reason or error.strerror or type(error).__name__)
    return "no signing key is there" if isinstance(error, ValueError) else type(error).__name__


def _fetch(url: str) -> list[SigningKey]:
    """A socket's timeout is for each read, so a timer cuts off a server that drips its answer."""
    import http.client
    import urllib.request

    deadline, timers = time.monotonic() + TIMEOUT_S, []

    def response(connection: socket.socket, *args: Any, **kwargs: Any) -> Any:
        timers.append(timer := threading.Timer(deadline - time.monotonic(), _cut, [connection]))
        timer.daemon = True
        timer.start()
        return http.client.HTTPResponse(connection, *args, **kwargs)

    class Handler(urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
        def do_open(self, http_class: Any, req: Any, **options: Any) -> Any:
            timed: Any = type("Timed", (http_class,), {"response_class": staticmethod(response)})
            return super().do_open(timed, req, **options)

    request = urllib.request.Request(url, headers={"User-Agent": "limitgate"})
    try:
        with urllib.request.build_opener(Handler).open(request, timeout=TIMEOUT_S) as answer:
            return key_files.keys_in_set(answer.read(key_files.MAX_KEYS_BYTES))
    except Exception as error:
        raise TimeoutError if time.monotonic() >= deadline else error from None
    finally:
        for timer in timers:
            timer.cancel()


def _cut(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)  # Below any TLS.


def signing_keys(settings: Jwt) -> SigningKeys:
    """Keys from one URL are shared, so that a reload or a route limit starts out with them."""
    if settings.url is None:
        return SigningKeys(settings)
    return process.shared((SigningKeys, settings.url), lambda: SigningKeys(settings))
