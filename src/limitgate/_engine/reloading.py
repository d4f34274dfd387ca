"""A policy file, as it is followed by its users: the running processes that have loaded it."""

import os
import time
from collections.abc import Mapping

import msgspec

from limitgate._config import files
from limitgate._config.schema import Settings
from limitgate._core.errors import PolicyError, StoreUnavailable
from limitgate._core.logs import Notice, log
from limitgate._engine import locations, reload_checks, server_records
from limitgate._engine.in_force import PolicyInForce
from limitgate._engine.server_records import Announcement, ServerRecord
from limitgate._engine.server_start import ServerStart
from limitgate._stores.shm.directory import CAN_SHARE

_CHECK_EVERY_S = 1.0


class PolicyFile:
    """Reads and publishes a policy file, and notices when someone else has published it."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        overrides: Mapping[str, object],
        is_private: bool = False,
    ) -> None:
        """A private one neither reaches the file's other users nor hears of them."""
        self.path = locations.absolute(path)
        self._overrides = overrides
        self._in_force = PolicyInForce(self.path, CAN_SHARE and not is_private)
        self.publication = self._in_force.publication
        self.refusals = self._in_force.refusals
        #: The published version that was last read, and its text.
        self.version, self._text = 0, b""
        #: The last text that was valid here.
        self.text_in_force = b""
        #: As in `ServerRecord`.
        self._fixed: dict[str, str] = {}
        self._without_bodies: frozenset[str] = frozenset()
        self._start: ServerStart | None = None
        self._announcement: Announcement | None = None
        self._log_failure = Notice("The policies of %s stay as they are: %s", every_s=60)

    @property
    def failed_reloads(self) -> int:
        return self._in_force.shared.failed_reloads if self._in_force.shared else 0

    @property
    def is_in_use(self) -> bool:
        return self._in_force.version > 0

    def read(self) -> Settings:
        """The settings to start with. A worker takes its siblings' if a reload would be refused."""
        if self._in_force.shared is not None:
            self._in_force.shared.keep()
            self._start = ServerStart(self._in_force.identity)
        first = self._start.text() if self._start else None
        settings = self._read_file(None) if first is None else self._read_after(first)
        self._fixed = self._fixed_in(settings)
        return settings

    def start(self) -> int:
        """Publish what `read` found, now that it has proved usable. Gives its version."""
        if not self.version:
            self.version = self._in_force.publish(self._text, if_changed=True)
        if self._start is not None:
            self._start.record(self._text)
        return self.version

    def published(self) -> Settings | None:
        """The settings that the file's running users have; `None` if there are none."""
        if not (found := self._in_force.read())[0]:
            return None
        self.version, self._text = found
        settings = self._parse(self._text)
        reload_checks.check_bodies(settings, self._without_bodies)
        if self._announcement:  # Whoever starts on the file publishes it, and asks nobody.
            reload_checks.check_usable(settings, [self._announcement.server])
        self.text_in_force = self._text
        return settings

    def published_text(self) -> bytes:
        return self._in_force.read()[1]

    def servers(self) -> list[ServerRecord]:
        """Those of the file's running users."""
        return server_records.on_file(self._in_force.identity) if self._in_force.shared else []

    def announce(self, server: ServerRecord) -> None:
        """Tell the command line where to look, for as long as this process uses the file."""
        if self._in_force.shared is not None:
            file = self.path, self._in_force.identity, self._overrides, self._fixed
            self._announcement = Announcement(server_records.of_this_process(server, *file))

    def forbid_bodies(self, names: frozenset[str]) -> None:
        """From now on, refuse a reload after which one of these policies would need a body."""
        if names <= self._without_bodies:
            return
        self._without_bodies |= names
        if self._announcement is not None:
            server, names = self._announcement.server, self._without_bodies
            self._announcement = Announcement(msgspec.structs.replace(server, without_bodies=names))

    def check(self) -> tuple[bytes, Settings]:
        """The file's present text and settings. Raises `PolicyError` if a reload would."""
        settings, users = self._parse(text := files.read_file(self.path)), self.servers()
        in_use = [server.fixed for server in users] or [self._fixed]
        reload_checks.check_same_store(in_use, self._fixed_in(settings))
        reload_checks.check_usable(settings, users)
        reload_checks.check_bodies(settings, self._without_bodies)
        return text, settings

    def reload(self) -> int:
        """Validate the file and publish it. Gives the new version."""
        self._rejoin_if_deleted()
        try:
            text, _ = self.check()
        except PolicyError:
            self._in_force.count_failed_reload()
            raise
        return self._in_force.publish(text, if_changed=False)

    def catch_up(self, version: int) -> tuple[int, Settings | None]:
        """The published version, and its settings if they are new and valid here."""
        self.publication.check_at = time.monotonic() + _CHECK_EVERY_S
        try:
            if self._rejoin_if_deleted() or self._in_force.version != version:
                settings = self.published()
                return self.version, settings
        except (PolicyError, StoreUnavailable, OSError) as error:
            self._log_failure(self.path, error)
            if isinstance(error, PolicyError):
                self._in_force.count_failed_reload()
            return self._in_force.version, None
        return version, None

    def _read_file(self, first: Settings | None) -> Settings:
        settings = self._parse(text := files.read_file(self.path))
        if first is not None:
            reload_checks.check_same_store([self._fixed_in(first)], self._fixed_in(settings))
        self._text = self.text_in_force = text
        return settings

    def _read_after(self, first_text: bytes) -> Settings:
        """For a worker whose server started on `first_text`."""
        self._text, first = first_text, self._parse(first_text)
        try:
            return self._read_file(first)
        except PolicyError as error:
            log.error("%s cannot be taken up, so the running policies stay:\n%s", self.path, error)
        # Another server may have started on the file, with its new store.
        fixed = {name: getattr(first, name) for name in reload_checks.FIXED_AT_START}
        return (self.published() or first).changed(**fixed)

    def _parse(self, text: bytes) -> Settings:
        return files.parse(text, self.path, self._overrides)

    def _fixed_in(self, settings: Settings) -> dict[str, str]:
        return reload_checks.fixed_in(settings, self._overrides)

    def _rejoin_if_deleted(self) -> bool:
        if self._announcement is not None:
            self._announcement.renew_if_deleted()
        has_rejoined = self._in_force.rejoin_if_deleted(self.version, self._text)
        self.refusals = self._in_force.refusals
        return has_rejoined
