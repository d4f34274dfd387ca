"""What a process on a policy file tells the command line about its code and its environment."""

import contextlib
import hashlib
import os
from collections.abc import Mapping

import msgspec

from limitgate._core.errors import StoreUnavailable
from limitgate._stores.shm.keep_list import server_identity
from limitgate._stores.shm.published_policy import PublishedPolicy, read_records

# These are plain words or numbers. Others may list keys.
_PUBLISHED = ("capacity", "client_ip_header", "ipv6_prefix", "mode")


class ServerRecord(msgspec.Struct, frozen=True):
    #: Where it counts, which code or the environment may have chosen over the file.
    store: str | None
    #: Set only if code has overridden the file's.
    namespace: str | None = None
    is_gate: bool = False
    #: False for a gate that only decides.
    sees_responses: bool = True
    #: The policies that it applies where no body is read, in lower case. "" stands for all.
    without_bodies: frozenset[str] = frozenset()
    #: The file as it was given, with its links unresolved.
    path: bytes = b""
    #: Tells that path from the same one in another container.
    identity: bytes = b""
    pid: int = 0
    #: The settings that code has overridden. Only those in `_PUBLISHED` have their values.
    overrides: dict[str, str | None] = {}
    #: A `checksum` of each setting that it has from the file, and that no reload can change.
    fixed: dict[str, str] = {}
    #: The value of LIMITGATE_MODE.
    mode: str = ""
    #: A `checksum` for each variable of its environment. A reload may come to use any of them.
    variables: dict[str, str] = {}


class Announcement:
    """Publishes a `ServerRecord` for as long as this object lives.

    Only a server's own workers share its file, so a script that ends leaves nothing behind.
    """

    def __init__(self, server: ServerRecord) -> None:
        self.server = server
        self._file: PublishedPolicy | None = None
        self._publish()

    def renew_if_deleted(self) -> None:
        if self._file is not None and not self._file.file.is_current():
            self._publish()

    def _publish(self) -> None:
        own = self.server
        file, terms = os.fsdecode(own.identity), (own.store, own.namespace, own.overrides)
        with contextlib.suppress(OSError, StoreUnavailable):  # Commands then find no server.
            self._file = PublishedPolicy(f"{file} as used by {server_identity()} in {terms}")
            self._file.write_record(msgspec.json.encode(own))


def of_this_process(
    own: ServerRecord,
    path: str,
    identity: str,
    options: Mapping[str, object],
    fixed: dict[str, str],
) -> ServerRecord:
    given = {n: getattr(each, "value", each) for n, each in options.items() if each is not None}
    return msgspec.structs.replace(
        own,
        path=os.fsencode(path),
        identity=os.fsencode(identity),
        pid=os.getpid(),
        fixed=fixed,
        overrides={name: str(given[name]) if name in _PUBLISHED else None for name in given},
        mode=os.environ.get("LIMITGATE_MODE", ""),
        variables={
            name: checksum(value)
            for name, value in os.environ.items()
            if name.isascii() and value.strip()
        },
    )


def published() -> list[ServerRecord]:
    """Those of this user's running servers and scripts, on any file."""
    return [msgspec.json.decode(text, type=ServerRecord) for text in read_records()]


def on_file(identity: str) -> list[ServerRecord]:
    return [each for each in published() if each.identity == os.fsencode(identity)]


def checksum(value: str) -> str:
    """Long enough to show a mistake, and too short to confirm a guess at a secret."""
    return hashlib.blake2s(os.fsencode(value), digest_size=2).hexdigest()
