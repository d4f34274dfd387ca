"""Reading a policy file with the environment variables of the server that runs on it."""

import contextlib
import os
from pathlib import Path

from limitgate._cli.output import note
from limitgate._engine.server_records import ServerRecord, checksum


def adopt_variables(servers: list[ServerRecord], text: bytes) -> bool:
    """Give the variables in a file's text the first server's values, or else none.

    They may be secrets, so a server publishes only checksums. Linux shows them to its own user.
    Returns whether all of the server's values were found.
    """
    is_complete = True
    for name in variables_in(text, servers) if servers else ():
        own, server = os.environ.pop(name, None), servers[0]
        if not all(name in each.variables for each in servers):
            note(f"the running server lacks the variable {name}; only a restart can give it one.")
            continue
        for value in (own, _variable_of(server.pid, name), server.store):
            if value and checksum(value) == server.variables[name]:
                os.environ[name] = value
                break
        else:
            note(f"the variable {name} must have the value that the running server has.")
            is_complete = False
    return is_complete


def variables_in(text: bytes, servers: list[ServerRecord]) -> list[str]:
    """Those that a text mentions, and that a server or this process has."""
    written = text.replace(b"\0", b"")  # JSON may be in UTF-16.
    names = set(os.environ).union(*(each.variables for each in servers))
    return sorted(name for name in names if os.fsencode(f"${{{name}}}") in written)


def _variable_of(pid: int, name: str) -> str | None:
    with contextlib.suppress(OSError):
        for line in os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0"):
            if line.startswith(f"{name}="):
                return line.partition("=")[2]
    return None
