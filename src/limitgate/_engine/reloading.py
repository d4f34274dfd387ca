"""A policy file, as it is shared by its users: the running processes that have loaded it."""

import contextlib
import os
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

import msgspec

from limitgate._config import files, needs
from limitgate._config.form import Faults
from limitgate._config.schema import Settings
from limitgate._core.errors import PolicyError, StoreUnavailable
from limitgate._core.logs import Notice, log
from limitgate._engine import homes, locations
from limitgate._engine.homes import Home
from limitgate._engine.plan import Publication
from limitgate._engine.refusals import MEMORY_BYTES, Refusals
from limitgate._stores import choice, mounts

if TYPE_CHECKING:
    from limitgate._stores.shm.board import Board

_CHECK_EVERY_S = 1.0
_FIXED_AT_START = ("store", "capacity")

#: For each file, the pid of this process if it was the first of its server to start on it.
_first_starts: dict[str, int] = {}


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
        #: The published version that was last taken up.
        self.version = 0
        self._overrides = overrides
        self._text = b""
        #: The last text that was taken up.
        self.text_in_force = b""
        self._home: Home | None = None
        #: As in `Home`.
        self._fixed: dict[str, str] = {}
        self._home_board: Board | None = None
        self._log_failure = Notice("The policies of %s stay as they are: %s", every_s=60)
        self._board: Board | None = None
        #: Those of all the file's users on this host.
        self.refusals: Refusals | None = None
        self.publication = Publication()
        #: Holds the text that this process's server started with.
        self._first: Board | None = None
        if choice.CAN_SHARE and not is_private:
            self._identity = mounts.file_identity(self.path)
            self._join()

    @property
    def failed_reloads(self) -> int:
        return self._board.failed_reloads if self._board else 0

    @property
    def is_in_use(self) -> bool:
        return self.publication.version[0] > 0

    def read(self) -> Settings:
        """The settings to start with. A worker takes its siblings' if a reload would be refused."""
        self._fixed = self._fixed_in(settings := self._read())
        return settings

    def _read(self) -> Settings:
        first = self._settings_at_server_start()
        try:
            settings = self._parse(text := files.read_file(self.path))
            if first is not None:
                _check_same_store([self._fixed_in(first)], self._fixed_in(settings))
        except PolicyError as error:
            if first is None:
                raise
            log.error("%s cannot be taken up, so the running policies stay:\n%s", self.path, error)
            # Another server may have started on the file, with its new store.
            running = self.published() or first
            return running.changed(**{name: getattr(first, name) for name in _FIXED_AT_START})
        self._text = self.text_in_force = text
        return settings

    def start(self) -> int:
        """Publish what `read` found, now that it has proved usable. Gives its version."""
        if not self.version:
            self.version = self._publish(self._text, if_changed=True)
        if self._first is not None and not self._first.version[0]:
            _first_starts[self._identity] = os.getpid()
            with contextlib.suppress(OSError):  # The next worker then goes by the file.
                self._first.publish(self._text)
        return self.version

    def published(self) -> Settings | None:
        """The settings that the file's running users have; `None` if there are none."""
        found = self._board.read() if self._board else (self.version, self._text)
        if found is None or not found[0]:
            return None
        self.version, self._text = found
        settings = self._parse(self._text)
        if self._home is not None:  # Whoever starts on the file publishes it, and asks nobody.
            _check_usable(settings, [self._home])
        self.text_in_force = self._text
        return settings

    def published_text(self) -> bytes:
        found = self._board.read() if self._board else None
        return found[1] if found else b""

    def homes(self) -> list[Home]:
        """Those of the file's running users."""
        if self._board is None:
            return []
        return [each for each in homes.published() if each.identity == os.fsencode(self._identity)]

    def announce(self, home: Home) -> None:
        """Tell the command line where to look, for as long as this process uses the file.

        Only a server's own workers share a board, so no script that ends can leave its home there.
        """
        if self._board is None:
            return
        from limitgate._stores.shm.board import Board

        home = msgspec.structs.replace(home, fixed=self._fixed)
        self._home = home = homes.of_this_process(home, self.path, self._identity, self._overrides)
        place = home.store, home.namespace, home.overrides
        with contextlib.suppress(OSError, StoreUnavailable):  # It then finds no server running.
            self._home_board = Board(f"{self._identity} as used by {choice.server()} in {place}")
            self._home_board.write_home(msgspec.json.encode(home))

    def reload(self) -> int:
        """Validate the file and publish it. Gives the new version."""
        self._rejoin_if_deleted()
        try:
            text = files.read_file(self.path)
            settings, users = self._parse(text), self.homes()
            in_use = [home.fixed for home in users] or [self._fixed]
            _check_same_store(in_use, self._fixed_in(settings))
            _check_usable(settings, users)
        except PolicyError:
            if self._board:
                self._board.count_failed_reload()
            raise
        return self._publish(text, if_changed=False)

    def catch_up(self, version: int) -> tuple[int, Settings | None]:
        """The published version, and its settings if they are new and valid here."""
        self.publication.check_at = time.monotonic() + _CHECK_EVERY_S
        try:
            if self._rejoin_if_deleted() or self.publication.version[0] != version:
                settings = self.published()
                return self.version, settings
        except (PolicyError, StoreUnavailable, OSError) as error:
            self._log_failure(self.path, error)
            if self._board and isinstance(error, PolicyError):
                self._board.count_failed_reload()
            return self.publication.version[0], None
        return version, None

    def _settings_at_server_start(self) -> Settings | None:
        """`None` unless this process is a worker that joins a server which uses the file."""
        if self._board is None or _first_starts.get(self._identity) == os.getpid():
            return None
        from limitgate._stores.shm.board import Board

        self._board.keep()
        self._first = Board(f"{self._identity} at the start of {choice.server()}")
        self._first.keep()
        if (found := self._first.read()) is None:
            return None
        self._text = found[1]
        return self._parse(self._text)

    def _parse(self, text: bytes) -> Settings:
        return files.parse(text, self.path, self._overrides)

    def _fixed_in(self, settings: Settings) -> dict[str, str]:
        names = [name for name in _FIXED_AT_START if self._overrides.get(name) is None]
        return {name: homes.checksum(str(getattr(settings, name))) for name in names}

    def _publish(self, text: bytes, *, if_changed: bool) -> int:
        if self._board is None:
            self._text = text
            self.version = self.publication.version[0] = self.version + 1
            return self.version
        try:
            return self._board.publish(text, if_changed=if_changed)
        except OSError as error:
            raise StoreUnavailable(f"cannot publish {self.path}: {error.strerror}") from None

    def _join(self) -> None:
        from limitgate._stores.shm.board import Board

        board = Board(self._identity, MEMORY_BYTES)
        if self._text and not board.version[0]:
            board.publish(self._text, at_least=self.version, if_changed=True)
        self._board, self.publication.version = board, board.version
        self.refusals = Refusals(board.spare, board.secret)
        if self._home:
            self.announce(self._home)

    def _rejoin_if_deleted(self) -> bool:
        if all(each.file.is_current() for each in (self._board, self._home_board) if each):
            return False
        self._join()
        return True


def _check_same_store(in_use: list[dict[str, str]], wanted: dict[str, str]) -> None:
    """Servers that started at different times may differ, and any one's value will do."""
    faults = Faults()
    for name, value in wanted.items():
        values = {each[name] for each in in_use if name in each}
        if values and value not in values:
            faults.add(name, "a reload cannot change this; restore it, or restart")
    faults.check()


def _check_usable(settings: Settings, users: list[Home]) -> None:
    if not all(home.sees_responses for home in users):
        needs.check_without_responses(settings)
    if any(home.store is None for home in users):
        needs.check_without_store(settings)
