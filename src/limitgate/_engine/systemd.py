"""What systemd knows of the service that this process is part of."""

import functools
import json
import os

_PROPERTY = (
    "org.freedesktop.systemd1",
    "/org/freedesktop/systemd1/unit/self",
    "org.freedesktop.systemd1.Service",
    "WorkingDirectory",
)
_TIMEOUT_S = 5.0


@functools.cache
def working_directory() -> str:
    """As the unit spells it, since systemd sets no `PWD`. It is empty if that is not known."""
    if "INVOCATION_ID" not in os.environ:
        return ""
    import subprocess

    manager = "--system" if os.environ.get("MANAGERPID", "1") == "1" else "--user"
    command = ["busctl", manager, "--json=short", "get-property", *_PROPERTY]
    try:
        done = subprocess.run(command, capture_output=True, timeout=_TIMEOUT_S, check=True)
        # A "!" marks a directory that may be missing.
        return str(json.loads(done.stdout)["data"]).removeprefix("!")
    except (OSError, subprocess.SubprocessError, ValueError):
        return ""
