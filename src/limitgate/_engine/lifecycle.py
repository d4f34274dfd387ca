"""What a test runner or a server may ask of all the stores in a process."""

from limitgate._core.process import process
from limitgate._stores.shm.layout import CHECK_AT
from limitgate._stores.shm.shared_file import SharedFile
from limitgate._stores.shm.store import LocalStore


def clear_private_stores() -> None:
    """Empty every table that belongs to this process alone."""
    for store in process.tracked(LocalStore):
        store.clear_if_private()


def leave_shared_memory() -> None:
    """Give up this process's files, for a server that will end without running `atexit`."""
    for store in process.tracked(LocalStore):
        store.table.words[CHECK_AT] = 0  # If it is used after all, it joins its file again.
    for file in process.tracked(SharedFile):
        file.leave()
