"""The text of a policy file that is in force, and its version."""

from limitgate._core.errors import StoreUnavailable
from limitgate._engine.plan import Publication
from limitgate._engine.refusals import MEMORY_BYTES, Refusals
from limitgate._stores import mounts
from limitgate._stores.shm.board import Board


class Published:
    """This one is a limiter's own, and neither reaches the file's other users nor hears of them."""

    def __init__(self) -> None:
        self.publication = Publication()
        #: Those of all the file's users on this host.
        self.refusals: Refusals | None = None
        self._text = b""

    @property
    def version(self) -> int:
        """0 until something has been published."""
        return self.publication.version[0]

    def read(self) -> tuple[int, bytes] | None:
        return (self.version, self._text) if self.version else None

    def publish(self, text: bytes, *, if_changed: bool) -> int:
        self._text = text
        self.publication.version[0] += 1
        return self.version

    def failed_reloads(self) -> int:
        return 0

    def count_failed_reload(self) -> None:
        """Only a shared text has a count."""

    def rejoin_if_deleted(self, version: int, text: bytes) -> bool:
        """If the shared file is gone, make a new one that goes on from this version and text."""
        return False


class SharedPublished(Published):
    """In shared memory, where all the running users of the file see it."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = path
        #: Tells the path from the same one in another container.
        self.identity = mounts.file_identity(path)
        self._use(Board(self.identity, MEMORY_BYTES))

    def read(self) -> tuple[int, bytes] | None:
        return self._board.read()

    def publish(self, text: bytes, *, if_changed: bool) -> int:
        try:
            return self._board.publish(text, if_changed=if_changed)
        except OSError as error:
            raise StoreUnavailable(f"cannot publish {self._path}: {error.strerror}") from None

    def failed_reloads(self) -> int:
        return self._board.failed_reloads

    def count_failed_reload(self) -> None:
        self._board.count_failed_reload()

    def rejoin_if_deleted(self, version: int, text: bytes) -> bool:
        if self._board.file.is_current():
            return False
        board = Board(self.identity, MEMORY_BYTES)
        if text and not board.version[0]:
            board.publish(text, at_least=version, if_changed=True)
        self._use(board)
        return True

    def keep(self) -> None:
        """Have it stay until this process's server has ended, also while that has no worker."""
        self._board.keep()

    def _use(self, board: Board) -> None:
        self._board, self.publication.version = board, board.version
        self.refusals = Refusals(board.spare, board.secret)
