"""Files that change under a running gate: its certificate and its policies."""

import os
import ssl
from pathlib import Path


def _stamp(path: str) -> object:
    """Changes when the file is written or replaced, or a link on the way to it is swapped."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Certificate:
    """The last usable pair of certificate and key that the files have held."""

    def __init__(self, path: str, key_path: str | None) -> None:
        """Raises `OSError` if the files are not usable now."""
        self.path = path
        self._key_path = key_path or path
        self._stamps = _stamp(self.path), _stamp(self._key_path)
        self.context = self._load()

    def refresh(self) -> bool:
        """Tells whether the files have changed. If they are now unusable, raises `OSError` once."""
        stamps = _stamp(self.path), _stamp(self._key_path)
        if stamps == self._stamps:
            return False
        self._stamps = stamps
        self.context = self._load()
        return True

    def _load(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.set_alpn_protocols(["http/1.1"])
        # Without a password, OpenSSL would wait for one at the terminal.
        context.load_cert_chain(self.path, self._key_path, password="")
        return context


class WatchedFile:
    """Tells of a new text once the file has been still for a while, so never of half a write."""

    _STILL_S = 0.5

    def __init__(self, path: str) -> None:
        self._path = path
        self._stamp = _stamp(path)
        self._text = self._read()
        self._read_at: float | None = None

    def has_changed(self, now: float) -> bool:
        if (stamp := _stamp(self._path)) != self._stamp:
            self._stamp, self._read_at = stamp, now + self._STILL_S
        if self._read_at is None or now < self._read_at:
            return False
        before, self._text, self._read_at = self._text, self._read(), None
        return self._text != before

    def _read(self) -> bytes | None:
        try:
            return Path(self._path).read_bytes()
        except OSError:
            return None
