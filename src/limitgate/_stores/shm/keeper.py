"""A program that holds a server's keep list until its master has ended, and then cleans up.

Its arguments are the master's pid, the list's descriptor, and where to find this package. It
imports nothing large until the end, as it runs for as long as the server does.
"""

import contextlib
import os
import signal
import sys
import time

_POLL_S = 0.25


def _is_running(pid: int) -> bool:
    """A process that has ended keeps its pid, as a zombie, until its parent waits for it."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        return not file.read().rpartition(b") ")[2].startswith(b"Z")
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def main(master: str, keep_list: str, *module_path: str) -> None:
    # A service manager signals all of a service's processes at once.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    if os.fork():
        return  # So the worker that started this has no child to wait for.
    while _is_running(int(master)):
        time.sleep(_POLL_S)
    os.close(int(keep_list))
    sys.path += module_path

    from limitgate._stores.shm import shared_file

    shared_file.sweep()


if __name__ == "__main__":
    main(*sys.argv[1:])
