"""Where shared files lie, what they are called, and how one is opened safely."""

import contextlib
import errno
import glob
import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from typing import TypeVar

from limitgate._core.errors import StoreUnavailable
from limitgate._stores.shm.region import FORMAT_VERSION

try:
    import fcntl
except ImportError:
    CAN_SHARE = False
else:
    CAN_SHARE = True

Opened = TypeVar("Opened")

# These say nothing about a directory. Trying the next would cut this process off from the rest.
TRANSIENT_ERRORS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOLCK, errno.ETIMEDOUT)


def directories() -> list[str]:
    if chosen := os.environ.get("LIMITGATE_RUNTIME_DIR"):
        return [os.path.abspath(chosen)]
    return list(dict.fromkeys(["/dev/shm", "/tmp", os.environ.get("TMPDIR") or "/tmp"]))


def prefix(version: int = FORMAT_VERSION) -> str:
    return f"limitgate{version}-{os.geteuid()}-"


def name_for(identity: str, version: int = FORMAT_VERSION) -> str:
    return prefix(version) + hashlib.sha256(os.fsencode(identity)).hexdigest()[:24]


def paths_of(name: str) -> list[str]:
    """Where a file may be, with the places where it already is first."""
    paths = [os.path.join(directory, name) for directory in directories()]
    return sorted(paths, key=lambda path: not _is_built(path))


def paths_like(pattern: str) -> list[str]:
    """The files whose names match a glob, in every directory."""
    folders = map(glob.escape, directories())
    return [path for folder in folders for path in glob.glob(os.path.join(folder, pattern))]


def in_first_directory(name: str, open_at: Callable[[str], Opened], size: int = 0) -> Opened:
    """Open a file of about `size` bytes where it is, or else in the first directory that serves."""
    problems = []
    for path in paths_of(name):
        try:
            if os.environ.get("LIMITGATE_RUNTIME_DIR"):
                make_directory(os.path.dirname(path))
            return open_at(path)
        except OSError as error:
            problems.append(f"{path}: {error.strerror}")
            if error.errno in TRANSIENT_ERRORS:
                break
    room = f" with {size / 1e6:.1f} MB free" if size else ""
    raise StoreUnavailable(
        f"cannot share counters through {'; nor '.join(problems)}. Set LIMITGATE_RUNTIME_DIR to a "
        f"writable directory{room}, or use the store memory:// to count in each process apart"
    )


def make_directory(path: str) -> None:
    try:
        os.makedirs(path, 0o700, exist_ok=True)
    except FileExistsError:
        raise NotADirectoryError(errno.ENOTDIR, f"{path} is not a directory") from None


@contextlib.contextmanager
def opened(path: str, flags: int = 0) -> Iterator[int]:
    """A descriptor of a regular file of this user's. Anyone can plant another in /tmp."""
    fd = os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK | flags, 0o600)
    try:
        status = os.fstat(fd)
        if status.st_uid != os.geteuid() or not stat.S_ISREG(status.st_mode):
            raise PermissionError(errno.EPERM, "it belongs to another user")
        yield fd
    finally:
        os.close(fd)


def try_lock(fd: int, path: str, *, exclusive: bool) -> bool:
    """Whether a file's `flock` was free, and the file is still the one at `path`."""
    try:
        fcntl.flock(fd, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        return os.path.samestat(os.fstat(fd), os.lstat(path))
    except (BlockingIOError, FileNotFoundError):
        return False


def lines_of(fd: int) -> list[str]:
    return os.fsdecode(os.pread(fd, os.fstat(fd).st_size, 0)).splitlines()


def _is_built(path: str) -> bool:
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return status.st_uid == os.geteuid() and status.st_size > 0
