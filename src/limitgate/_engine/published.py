"""The text of a policy file that is in force, and its version."""

from limitgate._core.errors import StoreUnavailable
from limitgate._engine.plan import Publication
from limitgate._engine.refusals import MEMORY_BYTES, Refusals
from limitgate._stores import mounts
from limitgate._stores.shm.board import Board


class Published:
    """In shared memory, where all the running users of the file see it, or else in this object."""

    def __init__(self, path: str, is_shared: bool) -> None:
        self._path = path
        #: Tells the path from the same one in another container.
        self.identity = mounts.file_identity(path) if is_shared else ""
        self.publication = Publication()
        #: Those of all the file's users on this host.
        self.refusals: Refusals | None = None
        self.board: Board | None = None
        self._own_text = b""
        if is_shared:
            self._use(Board(self.identity, MEMORY_BYTES))

    @property
    def version(self) -> int:
        """0 until something has been published."""
        return self.publication.version[0]

    def read(self) -> tuple[int, bytes]:
        if self.board is None:
            return self.version, self._own_text
        return self.board.read() or (0, b"")

    def publish(self, text: bytes, *, if_changed: bool) -> int:
        if self.board is None:
            self._own_text = text
            self.publication.version[0] += 1
            return self.version
        try:
            return self.board.publish(text, if_changed=if_changed)
        except OSError as error:
            raise StoreUnavailable(f"cannot publish {self._path}: {error.strerror}") from None

    def count_failed_reload(self) -> None:
        if self.board is not None:
            self.board.count_failed_reload()

    def rejoin_if_deleted(self, version: int, text: bytes) -> bool:
        """If the shared file is gone, make a new one that goes on from this version and text."""
        if self.board is None or self.board.file.is_current():
            return False
        board = Board(self.identity, MEMORY_BYTES)
        if text and not board.version[0]:
            board.publish(text, at_least=version, if_changed=True)
        self._use(board)
        return True

    def _use(self, board: Board) -> None:
        self.board, self.publication.version = board, board.version
        self.refusals = Refusals(board.spare, board.secret)
