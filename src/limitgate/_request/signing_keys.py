"""The keys that tokens are verified with. Those in a file or at a URL are kept up to date.

Loading is done in a thread that ends with it, so no request waits, and a fork has nothing to mend.
"""

import math
import threading
import time
from typing import Final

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
        """Start loading the keys, unless that was just tried."""
        if not self._is_fixed and time.monotonic() >= self._tried_at + RETRY_S:
            self._start_loading()

    def wait(self) -> None:
        """For a program that is starting: give the first load its time."""
        first, self._first_load = self._first_load, None
        if first is not None:
            first.join(TIMEOUT_S)

    def _start_loading(self) -> threading.Thread:
        self._tried_at = time.monotonic()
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
    import urllib.request

    request = urllib.request.Request(url, headers={"User-Agent": "limitgate"})
    with urllib.request.urlopen(request, timeout=TIMEOUT_S) as response:
        return key_files.keys_in_set(response.read(key_files.MAX_KEYS_BYTES))


def signing_keys(settings: Jwt) -> SigningKeys:
    """Keys from one URL are shared, so that a reload or a route limit starts out with them."""
    if settings.url is None:
        return SigningKeys(settings)
    return process.shared((SigningKeys, settings.url), lambda: SigningKeys(settings))
