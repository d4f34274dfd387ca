"""Which server a process belongs to, so that its workers find the same counters with no setup.

A server is a process that someone started, with all that it forks, spawns through
`multiprocessing`, or runs under a reloader.
"""

import contextlib
import json
import os
import sys
from typing import NamedTuple

from limitgate._core.process import process

_FORKED_WITHOUT_EXEC = 0x40
_MULTIPROCESSING = ("--multiprocessing-fork", "from multiprocessing.forkserver import main")
# The reloaders of Django and Flask set these for the process that they start.
_RELOADED = ("RUN_MAIN", "WERKZEUG_RUN_MAIN")
# Holds the pid of a forked process, and the master that it has inherited.
_INHERITED = "LIMITGATE_INHERITED_SERVER"


class Master(NamedTuple):
    """The first process of a server."""

    pid: int
    #: Unlike that of any other process on this host, before or since.
    identity: str
    #: The identity of the master that this one has taken over from, as after gunicorn's USR2.
    predecessor: str | None = None

    def after_fork(self) -> None:
        """A fork may become a daemon, whose children cannot trace it back to its master."""
        os.putenv(_INHERITED, json.dumps([os.getpid(), *self]))


class _Process(NamedTuple):
    pid: int
    parent: int
    session: int
    was_forked: bool
    started: int


def master() -> Master:
    """A fork inherits the answer."""
    return process.kept(Master, _find_master)


def _find_master() -> Master:
    heir, *inherited = json.loads(os.environ.get(_INHERITED, "[0]"))
    if (current := _process(os.getpid())) is None:
        is_heirs_child = is_spawned() and os.getppid() == heir
        return Master(*inherited) if is_heirs_child else _master_without_proc()
    while (parent := _process(current.parent)) is not None and _works_for(current, parent):
        if parent.pid == heir and parent.was_forked:
            return Master(*inherited)
        current = parent
    if parent is not None and os.environ.get("GUNICORN_PID") == str(parent.pid):
        return Master(current.pid, _identity(current), _identity(parent))
    return Master(current.pid, _identity(current))


def application() -> str:
    """Tells apart the apps of a server that is made to host several."""
    mod_wsgi = sys.modules.get("mod_wsgi")
    return " ".join(getattr(mod_wsgi, f"{kind}_group", "") for kind in ("process", "application"))


def is_spawned() -> bool:
    """Whether `multiprocessing` started this process, as it does every worker on Windows."""
    return _is_multiprocessing(" ".join(sys.orig_argv))


def _works_for(current: _Process, parent: _Process) -> bool:
    if current.was_forked:
        return current.session == parent.session  # Otherwise it has become a daemon.
    if current.pid == os.getpid():  # `setproctitle` may have overwritten what /proc shows.
        is_child, variables = is_spawned(), set(os.environ)
    else:
        is_child = _is_multiprocessing(_read(current.pid, "cmdline"))
        variables = _variables(current.pid)
    return is_child or bool(variables.intersection(_RELOADED) - _variables(parent.pid))


def _is_multiprocessing(command: str) -> bool:
    return any(sign in command for sign in _MULTIPROCESSING)


def _master_without_proc() -> Master:
    """A process can then tell only of itself whether it is a worker."""
    parent = os.getppid()
    is_worker = is_spawned() or not os.environ.keys().isdisjoint(_RELOADED)
    if "gunicorn.arbiter" in sys.modules or "uwsgi" in sys.modules:
        is_worker = os.getpgid(parent) == os.getpgrp()
    pid = parent if is_worker else os.getpid()
    return Master(pid, f"{pid} {sys.argv}")


def _identity(current: _Process) -> str:
    namespace = 0
    with contextlib.suppress(OSError):
        namespace = os.stat("/proc/self/ns/pid").st_ino
    return f"{namespace} {current.pid} {current.started}"


def _process(pid: int) -> _Process | None:
    if not (fields := _read(pid, "stat").rpartition(")")[2].split()):
        return None
    was_forked = bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)
    return _Process(pid, int(fields[1]), int(fields[3]), was_forked, int(fields[19]))


def _variables(pid: int) -> set[str]:
    return {entry.partition("=")[0] for entry in _read(pid, "environ").split("\0")}


def _read(pid: int, name: str) -> str:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return os.fsdecode(file.read())
    except (FileNotFoundError, PermissionError, ProcessLookupError):
        return ""
