"""What makes a server's files last as long as the server, also while it has no worker.

A lifeline is a text file: the server's identity, and then the names of the files to keep, and the
notes that workers leave for each other. Each process of the server holds a shared `flock` on it. A
master that never loads the app, as gunicorn's, cannot, so a keeper holds it in its stead. A master
that takes over from another gives the same lifeline a second name, and so keeps the identity.
"""

import atexit
import contextlib
import json
import math
import os
import sys
import time
from collections.abc import Iterator

from limitgate._core.errors import StoreUnavailable
from limitgate._core.logs import log
from limitgate._core.process import process
from limitgate._stores import siblings
from limitgate._stores.shm import directory, shared_file

# Their masters may end, or execute themselves anew, without running `atexit`.
_ABRUPT_SERVERS = ("uvicorn", "uwsgi")
_KEEPER = os.path.join(os.path.dirname(__file__), "keeper.py")


class Lifeline:
    def __init__(self, path: str) -> None:
        self._path = path
        #: Equal among the processes of one server, through its reloads.
        self.server = siblings.master().identity
        self._fd = self._open()
        atexit.register(self._let_go)

    def keep(self, identity: str) -> None:
        """Have the file for `identity` stay until the server has ended."""
        self._add(directory.name_for(identity))

    def note(self, topic: str, *words: str, most_bytes: float = math.inf) -> None:
        """Leave words for `notes`, unless the lifeline has grown to `most_bytes`."""
        self._add(json.dumps([topic, *words]), most_bytes)

    def _add(self, line: str, most_bytes: float = math.inf) -> None:
        try:
            if not os.fstat(self._fd).st_nlink:  # It was deleted, for example by systemd-tmpfiles.
                os.dup2(fd := self._open(), self._fd, inheritable=False)
                os.close(fd)
            if os.fstat(self._fd).st_size < most_bytes and line not in directory.lines_of(self._fd):
                os.write(self._fd, f"{line}\n".encode())
        except OSError as error:
            raise StoreUnavailable(f"cannot write {self._path}: {error.strerror}") from None

    def _open(self) -> int:
        master = siblings.master()
        fd = _hold(self._path, master.predecessor)
        if not os.fstat(fd).st_size:
            os.write(fd, f"{self.server}\n".encode())
        self.server = directory.lines_of(fd)[0]
        # The master, or else its keeper, has this file locked for as long as the server runs.
        with directory.opened(path := f"{self._path}.keeper", os.O_CREAT) as post:
            if directory.try_lock(post, path, exclusive=True):
                if master.pid == os.getpid() and sys.modules.keys().isdisjoint(_ABRUPT_SERVERS):
                    os.dup(post)  # It is never closed.
                else:
                    self._start_keeper(master.pid, fd, post)
        return fd

    def _start_keeper(self, master: int, fd: int, post: int) -> None:
        import subprocess

        package_at = os.path.dirname(sys.modules["limitgate"].__path__[0])
        arguments = [str(master), str(fd), package_at, *map(str, sys.path)]
        try:
            subprocess.run(
                [_python(), "-I", "-S", _KEEPER, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=(fd, post),
                start_new_session=True,
                check=True,
            )
        except (OSError, subprocess.CalledProcessError) as error:
            log.error(
                "Counts will be lost whenever this server has no worker, as the process that "
                "keeps them did not start (%s). Set LIMITGATE_STORE=shm://NAME.",
                error,
            )

    def _let_go(self) -> None:
        with contextlib.suppress(OSError):
            os.close(self._fd)
        shared_file.sweep()


def lifeline() -> Lifeline:
    """That of this process's server."""
    name = _name(siblings.master().identity)
    key = Lifeline, name, *directory.directories()
    return process.kept(key, lambda: directory.in_first_directory(name, Lifeline))


def notes(topic: str, *, of_every_server: bool = False) -> Iterator[list[str]]:
    """The words of each note on a topic. This makes no lifeline, and so starts no keeper."""
    every = f"{directory.prefix()}*{shared_file.KEEP_LIST}"
    pattern = every if of_every_server else _name(siblings.master().identity)
    start = f"[{json.dumps(topic)},"
    for path in directory.paths_like(pattern):
        # A full file system may have cut a line short.
        with contextlib.suppress(OSError, ValueError):
            with directory.opened(path) as fd:
                lines = directory.lines_of(fd)
            yield from (json.loads(line)[1:] for line in lines if line.startswith(start))


def _name(master: str) -> str:
    return directory.name_for(f"lifeline {master}") + shared_file.KEEP_LIST


def _hold(path: str, predecessor: str | None) -> int:
    if predecessor is not None:
        name = _name(predecessor)
        with contextlib.suppress(FileExistsError, FileNotFoundError):
            os.link(os.path.join(os.path.dirname(path), name), path, follow_symlinks=False)
    deadline = time.monotonic() + shared_file.JOIN_TIMEOUT_S
    while time.monotonic() < deadline:
        with directory.opened(path, os.O_CREAT | os.O_APPEND) as fd:
            if directory.try_lock(fd, path, exclusive=False):
                return os.dup(fd)
        time.sleep(0.001)  # Another process is removing it as unused.
    raise TimeoutError(None, "another process has been removing it for too long")


def _python() -> str:
    """In a server that embeds Python, `sys.executable` is the server."""
    if os.path.basename(sys.executable or "").lower().startswith(("python", "pypy")):
        return sys.executable
    return os.path.join(sys.base_exec_prefix, "bin", "python{}.{}".format(*sys.version_info))
