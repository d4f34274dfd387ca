"""The text of a policy file that a server started with.

Its store and capacity hold for every later worker, whatever the file says by then.
"""

import contextlib
import os

from limitgate._core.process import process
from limitgate._stores.shm.keep_list import server_identity
from limitgate._stores.shm.published_policy import PublishedPolicy


class ServerStart:
    def __init__(self, file_identity: str) -> None:
        self._name = f"{file_identity} at the start of {server_identity()}"
        self._published = PublishedPolicy(self._name)
        self._published.keep()

    def text(self) -> bytes | None:
        """`None` unless this process is a worker that joins a server which uses the file."""
        found = None if os.getpid() in self._starters() else self._published.read()
        return found[1] if found else None

    def record(self, text: bytes) -> None:
        """Unless the server has already started on the file."""
        if not self._published.version[0]:
            self._starters().add(os.getpid())
            with contextlib.suppress(OSError):  # The next worker then goes by the file.
                self._published.publish(text)

    def _starters(self) -> set[int]:
        return process.kept(self._name, set)
