"""A policy file's current text and version, where all of its running users can see them.

    first page | spare memory | record | text | text

The first two are mapped. Versions use the two areas for text in turn. A version number is stored
only once its text is whole, so a publisher that is killed changes nothing. The spare memory is the
users' to share. A server's record says where it counts, and has such a file to itself.
"""

import errno
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final

from limitgate._config.files import MAX_FILE_BYTES
from limitgate._stores.shm import directory, locks, shared_file
from limitgate._stores.shm.keep_list import keep_list
from limitgate._stores.shm.region import BODY_AT, FORMAT_VERSION, Header, Region

# Positions in `PublishedPolicy._words`.
_VERSION: Final = BODY_AT // 8
_FAILED_RELOADS: Final = _VERSION + 1
_SECRET: Final = _VERSION + 2

_PAGE_BYTES = 4096
_TEXT_HEADER = struct.Struct("qqq")  # version, length, checksum
_AREA_BYTES = _TEXT_HEADER.size + MAX_FILE_BYTES
_RECORD_AREA = 0
_LOCK_TIMEOUT_S = 5.0


class PublishedPolicy:
    def __init__(self, identity: str, spare_bytes: int = 0) -> None:
        self._identity = _identity_of(identity)
        size = _PAGE_BYTES + spare_bytes
        self.file = shared_file.open_shared(self._identity, size, _give_secret, lasting=False)
        self._words = memoryview(self.file.memory).cast("q")
        #: The current version is this view's one item, which is quick to read on every request.
        self.version = self._words[_VERSION : _VERSION + 1]
        self.spare = memoryview(self.file.memory)[_PAGE_BYTES:]
        #: A random number that all of the file's users have.
        self.secret = self._words[_SECRET]

    @property
    def failed_reloads(self) -> int:
        return self._words[_FAILED_RELOADS]

    def read(self) -> tuple[int, bytes] | None:
        """The version and its text; `None` if nothing has been published."""
        while version := self._words[_VERSION]:
            if (text := self._read_area(1 + version % 2, version)) is not None:
                return version, text
            if version == self._words[_VERSION]:  # Otherwise two publishers overtook this read.
                raise OSError(errno.EIO, "the published policies are damaged")
        return None

    def publish(self, text: bytes, *, at_least: int = 1, if_changed: bool = False) -> int:
        with self._locked():
            if if_changed and (current := self.read()) and current[1] == text:
                return current[0]
            version = max(self._words[_VERSION] + 1, at_least)
            self._write_area(1 + version % 2, version, text)
            self._words[_VERSION] = version
            return version

    def write_record(self, text: bytes) -> None:
        with self._locked():
            self._write_area(_RECORD_AREA, 1, text)

    def count_failed_reload(self) -> None:
        with self._locked():
            self._words[_FAILED_RELOADS] += 1

    def keep(self) -> None:
        """Have this file stay until this process's server has ended."""
        keep_list().keep(self._identity)

    def _read_area(self, area: int, version: int) -> bytes | None:
        return _read_text(self.file.fd, len(self.file.memory) + area * _AREA_BYTES, version)

    def _write_area(self, area: int, version: int, text: bytes) -> None:
        record = _TEXT_HEADER.pack(version, len(text), zlib.crc32(text)) + text
        at = len(self.file.memory) + area * _AREA_BYTES
        if os.pwrite(self.file.fd, record, at) != len(record):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    @contextmanager
    def _locked(self) -> Iterator[None]:
        lock = self.file.lock
        try:
            if not locks.wait_for(lock, lock.latch.acquire(), _LOCK_TIMEOUT_S):
                raise OSError(errno.ETIMEDOUT, "a stopped process is in the middle of a reload")
            yield
        finally:
            lock.mend()
            lock.latch.release()


def read_records() -> list[bytes]:
    """The server's record in each of this user's files that a process still holds."""
    found = []
    for path in directory.paths_like(f"{directory.prefix()}*"):
        with suppress(OSError), directory.opened(path) as fd:
            header = Header.read(fd)
            text = _read_text(fd, header.size, 1) if header else None
            if text and not directory.try_lock(fd, path, exclusive=True):
                found.append(text)
    return found


def owners(identity: str) -> list[str]:
    """The names of the other users who have published this policy file."""
    digest, names = directory.name_for(_identity_of(identity)).rpartition("-")[2], []
    for path in directory.paths_like(f"limitgate{FORMAT_VERSION}-*-{digest}"):
        with suppress(OSError):
            if (user := os.lstat(path).st_uid) != os.geteuid():
                try:
                    names.append(Path(path).owner())
                except KeyError:
                    names.append(f"user {user}")
    return names


def _identity_of(file_identity: str) -> str:
    return f"policies {file_identity}"


def _give_secret(new: Region, old: Region | None) -> None:
    new.memory[_SECRET * 8 : _SECRET * 8 + 8] = os.urandom(8)


def _read_text(fd: int, at: int, version: int) -> bytes | None:
    header = os.pread(fd, _TEXT_HEADER.size, at).ljust(_TEXT_HEADER.size, b"\0")
    found, length, checksum = _TEXT_HEADER.unpack(header)
    text = os.pread(fd, min(length, MAX_FILE_BYTES), at + len(header))
    return text if found == version and zlib.crc32(text) == checksum else None
