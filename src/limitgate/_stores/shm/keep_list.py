"""What makes a server's files last as long as the server, also while it has no worker.

A keep list is a text file: the server's identity, and then the names of the files to keep, and the
notes that workers leave for each other. Each process of the server holds a shared `flock` on it. A
master that never loads the app, as gunicorn's, cannot, so `keeper.py` holds it in its place. A
master that takes over from another gives the same file a second name, and so keeps the identity.
"""

import atexit
import contextlib
import json
import os
import subprocess
import sys
import time

from limitgate._core.errors import StoreUnavailable
from limitgate._core.logs import log
from limitgate._core.process import process
from limitgate._stores.master import application, master
from limitgate._stores.shm import directory, shared_file

# Their masters may end, or execute themselves anew, without running `atexit`.
_ABRUPT_SERVERS = ("uvicorn", "uwsgi")
_KEEPER = os.path.join(os.path.dirname(__file__), "keeper.py")


class KeepList:
    def __init__(self, path: str) -> None:
        self._path = path
        #: Equal among the processes of one server, through its reloads.
        self.server = master().identity
        self._fd = self._open()
        atexit.register(self._leave)

    def keep(self, identity: str) -> None:
        """Have the file for `identity` stay until the server has ended."""
        self._add(directory.name_for(identity))

    def agree(self, topic: list[str], proposal: str) -> str:
        """The first proposal that any of the server's processes has made on a topic."""
        start = json.dumps(topic)
        self._add(start + json.dumps(proposal))
        for line in directory.lines_of(self._fd):
            with contextlib.suppress(ValueError):  # A full file system may have cut it short.
                if line.startswith(start):
                    return str(json.loads(line.removeprefix(start)))
        return proposal

    def _add(self, line: str) -> None:
        try:
            if not os.fstat(self._fd).st_nlink:  # It was deleted, for example by systemd-tmpfiles.
                os.dup2(fd := self._open(), self._fd, inheritable=False)
                os.close(fd)
            if line not in directory.lines_of(self._fd):
                os.write(self._fd, f"{line}\n".encode())
        except OSError as error:
            raise StoreUnavailable(f"cannot write {self._path}: {error.strerror}") from None

    def _open(self) -> int:
        fd = _hold(self._path)
        if not os.fstat(fd).st_size:
            os.write(fd, f"{self.server}\n".encode())
        self.server = directory.lines_of(fd)[0]
        # The master, or else its keeper, has this file locked for as long as the server runs.
        with directory.opened(path := f"{self._path}.keeper", os.O_CREAT) as lock:
            if directory.try_lock(lock, path, exclusive=True):
                is_abrupt = not sys.modules.keys().isdisjoint(_ABRUPT_SERVERS)
                # A bundled program has no Python to run a keeper with.
                if master().pid == os.getpid() and (hasattr(sys, "frozen") or not is_abrupt):
                    os.dup(lock)  # It is never closed.
                else:
                    _start_keeper(fd, lock)
        return fd

    def _leave(self) -> None:
        with contextlib.suppress(OSError):
            os.close(self._fd)
        shared_file.sweep()


def keep_list() -> KeepList:
    """That of this process's server."""
    name = _name(master().identity)
    key = KeepList, name, *directory.directories()
    return process.kept(key, lambda: directory.in_first_directory(name, KeepList))


def server_identity() -> str:
    """Text that is equal among the workers of one server, and differs between servers."""
    return f"{keep_list().server} {application()}" if directory.CAN_SHARE else ""


def follow_predecessor() -> None:
    """For a limit that opens its store late, when the master that this one replaces may be gone."""
    if directory.CAN_SHARE and not process.in_test_run and master().predecessor is not None:
        with contextlib.suppress(StoreUnavailable):  # The limit may count elsewhere.
            keep_list()


def _name(master_identity: str) -> str:
    return directory.name_for(f"lifeline {master_identity}") + shared_file.KEEP_LIST


def _hold(path: str) -> int:
    if (predecessor := master().predecessor) is not None:
        theirs = os.path.join(os.path.dirname(path), _name(predecessor))
        with contextlib.suppress(FileExistsError, FileNotFoundError):
            os.link(theirs, path, follow_symlinks=False)
    deadline = time.monotonic() + shared_file.JOIN_TIMEOUT_S
    while time.monotonic() < deadline:
        with directory.opened(path, os.O_CREAT | os.O_APPEND) as fd:
            if directory.try_lock(fd, path, exclusive=False):
                return os.dup(fd)
        time.sleep(0.001)  # Another process is removing it as unused.
    raise TimeoutError(None, "another process has been removing it for too long")


def _start_keeper(fd: int, lock: int) -> None:
    package_at = os.path.dirname(sys.modules["limitgate"].__path__[0])
    arguments = map(str, [master().pid, fd, package_at, *sys.path])
    try:
        subprocess.run(
            [_python(), "-I", "-S", _KEEPER, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=(fd, lock),
            start_new_session=True,
            check=True,
        )
    except (OSError, subprocess.CalledProcessError) as error:
        log.error(
            "Counts will be lost whenever this server has no worker, as the process that "
            "keeps them did not start (%s). Set LIMITGATE_STORE=shm://NAME.",
            error,
        )


def _python() -> str:
    """In a server that embeds Python, `sys.executable` is the server."""
    if os.path.basename(sys.executable or "").lower().startswith(("python", "pypy")):
        return sys.executable
    return os.path.join(sys.base_exec_prefix, "bin", "python{}.{}".format(*sys.version_info))
