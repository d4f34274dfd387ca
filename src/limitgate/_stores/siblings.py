"""Which server a process belongs to, so that its workers find the same counters with no setup.

A server is a process that someone started, with all that it forks, spawns through
`multiprocessing`, or runs under a reloader.
"""

import contextlib
import functools
import json
import os
import sys
from typing import NamedTuple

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


class _Process(NamedTuple):
    pid: int
    parent: int
    session: int
    was_forked: bool
    started: int


@functools.cache
def master() -> Master:
    """A fork inherits the answer, and passes it on to the processes that it spawns."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_pass_on)
    heir, *inherited = json.loads(os.environ.get(_INHERITED, "[0]"))
    if (process := _process(os.getpid())) is None:
        is_heirs = is_spawned() and os.getppid() == heir
        return Master(*inherited) if is_heirs else _master_without_proc()
    while (parent := _process(process.parent)) is not None and _works_for(process, parent):
        if parent.pid == heir and parent.was_forked:
            return Master(*inherited)
        process = parent
    if parent is not None and os.environ.get("GUNICORN_PID") == str(parent.pid):
        return Master(process.pid, _identity(process), _identity(parent))
    return Master(process.pid, _identity(process))


def application() -> str:
    """Tells apart the apps of a server that is made to host several."""
    mod_wsgi = sys.modules.get("mod_wsgi")
    return " ".join(getattr(mod_wsgi, f"{kind}_group", "") for kind in ("process", "application"))


def is_spawned() -> bool:
    """Whether `multiprocessing` started this process, as it does every worker on Windows."""
    return _is_multiprocessing(" ".join(sys.orig_argv))


def _pass_on() -> None:
    """A fork may become a daemon, whose children cannot trace it back to its master."""
    os.putenv(_INHERITED, json.dumps([os.getpid(), *master()]))


def _works_for(process: _Process, parent: _Process) -> bool:
    if process.was_forked:
        return process.session == parent.session  # Otherwise it has become a daemon.
    if process.pid == os.getpid():  # `setproctitle` may have overwritten what /proc shows.
        is_child, variables = is_spawned(), set(os.environ)
    else:
        is_child = _is_multiprocessing(_read(process.pid, "cmdline"))
        variables = _variables(process.pid)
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


def _identity(process: _Process) -> str:
    namespace = 0
    with contextlib.suppress(OSError):
        namespace = os.stat("/proc/self/ns/pid").st_ino
    return f"{namespace} {process.pid} {process.started}"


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
