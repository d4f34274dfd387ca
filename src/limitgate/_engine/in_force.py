"""The text of a policy file that is in force, and its version."""

from limitgate._core.errors import StoreUnavailable
from limitgate._engine.plan import Publication
from limitgate._engine.refusals import MEMORY_BYTES, Refusals
from limitgate._stores import mounts
from limitgate._stores.shm.published_policy import PublishedPolicy


class PolicyInForce:
    """In shared memory, where all the running users of the file see it, or else in this object."""

    def __init__(self, path: str, is_shared: bool) -> None:
        self._path = path
        #: Tells the path from the same one in another container.
        self.identity = mounts.file_identity(path) if is_shared else ""
        self.publication = Publication()
        #: Those of all the file's users on this host.
        self.refusals: Refusals | None = None
        self.shared: PublishedPolicy | None = None
        self._own_text = b""
        if is_shared:
            self._use(PublishedPolicy(self.identity, MEMORY_BYTES))

    @property
    def version(self) -> int:
        """0 until something has been published."""
        return self.publication.version[0]

    def read(self) -> tuple[int, bytes]:
        if self.shared is None:
            return self.version, self._own_text
        return self.shared.read() or (0, b"")

    def publish(self, text: bytes, *, if_changed: bool) -> int:
        if self.shared is None:
            self._own_text = text
            self.publication.version[0] += 1
            return self.version
        try:
            return self.shared.publish(text, if_changed=if_changed)
        except OSError as error:
            raise StoreUnavailable(f"cannot publish {self._path}: {error.strerror}") from None

    def count_failed_reload(self) -> None:
        if self.shared is not None:
            self.shared.count_failed_reload()

    def rejoin_if_deleted(self, version: int, text: bytes) -> bool:
        """If the shared file is gone, make a new one that goes on from this version and text."""
        if self.shared is None or self.shared.file.is_current():
            return False
        shared = PublishedPolicy(self.identity, MEMORY_BYTES)
        if text and not shared.version[0]:
            shared.publish(text, at_least=version, if_changed=True)
        self._use(shared)
        return True

    def _use(self, shared: PublishedPolicy) -> None:
        self.shared, self.publication.version = shared, shared.version
        self.refusals = Refusals(shared.spare, shared.secret)
