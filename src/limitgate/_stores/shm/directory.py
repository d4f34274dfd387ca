"""Files in shared memory: where they live, what they are called, and who may open them."""

import contextlib
import errno
import fcntl
import glob
import hashlib
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from limitgate._stores.shm.region import FORMAT_VERSION, HEADER, MAGIC

OPEN = os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK
# These say nothing about a directory. Trying the next would cut this process off from the rest.
PASSING_ERRORS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOLCK, errno.ETIMEDOUT)


class Header(NamedTuple):
    size: int
    has_mutex: bool
    lasting: bool
    lock_identity: int = 0


def directories() -> list[str]:
    if chosen := os.environ.get("LIMITGATE_RUNTIME_DIR"):
        return [os.path.abspath(chosen)]
    return list(dict.fromkeys(["/dev/shm", "/tmp", os.environ.get("TMPDIR") or "/tmp"]))


def prefix(version: int) -> str:
    return f"limitgate{version}-{os.geteuid()}-"


def name_for(identity: str, version: int = FORMAT_VERSION) -> str:
    return prefix(version) + hashlib.sha256(os.fsencode(identity)).hexdigest()[:24]


def paths_for(identity: str, version: int = FORMAT_VERSION) -> list[str]:
    return paths_of(name_for(identity, version))


def paths_of(name: str) -> list[str]:
    """Where a file may be, with the places where it already is first."""
    paths = [os.path.join(directory, name) for directory in directories()]
    return sorted(paths, key=lambda path: not _is_built(path))


def paths_like(pattern: str) -> list[str]:
    """The files whose names match a glob, in every directory."""
    folders = map(glob.escape, directories())
    return [path for folder in folders for path in glob.glob(os.path.join(folder, pattern))]


def _is_built(path: str) -> bool:
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return status.st_uid == os.geteuid() and status.st_size > 0


def open_own(path: str, flags: int = 0) -> int:
    fd = os.open(path, OPEN | flags, 0o600)
    status = os.fstat(fd)
    if status.st_uid != os.geteuid() or not stat.S_ISREG(status.st_mode):
        os.close(fd)
        raise PermissionError(errno.EPERM, "it belongs to another user")
    return fd


@contextlib.contextmanager
def closing(fd: int) -> Iterator[int]:
    try:
        yield fd
    finally:
        os.close(fd)


def take(fd: int, path: str, mode: int) -> bool:
    """Try to lock a file, and make sure that it is still the one at `path`."""
    try:
        fcntl.flock(fd, mode | fcntl.LOCK_NB)
        return os.path.samestat(os.fstat(fd), os.lstat(path))
    except (BlockingIOError, FileNotFoundError):
        return False


def sync(path: str) -> None:
    with closing(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as fd:
        os.fsync(fd)


def read_header(fd: int) -> Header | None:
    magic, *fields = HEADER.unpack(os.pread(fd, HEADER.size, 0).ljust(HEADER.size, b"\0"))
    header = Header(*fields)
    whole = magic.rstrip(b"\0") == MAGIC and 0 < header.size <= os.fstat(fd).st_size
    return header if whole else None


def lines_of(fd: int) -> list[str]:
    return os.fsdecode(os.pread(fd, os.fstat(fd).st_size, 0)).splitlines()
