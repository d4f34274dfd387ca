"""The store on this host: a table in shared memory, or in this process alone."""

import os
import struct
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from limitgate._config.schema import Settings
from limitgate._core import native
from limitgate._core.charges import Charge, Verdict
from limitgate._core.errors import StoreUnavailable
from limitgate._core.logs import Notice
from limitgate._core.process import process
from limitgate._stores.base import Clock, Store
from limitgate._stores.shm import directory, locks, migrate_v1, operations, resize, shared_file
from limitgate._stores.shm.keep_list import keep_list
from limitgate._stores.shm.layout import CHECK_AT, EVICTIONS, NOTE_WORDS, SECRET, STEP, size_for
from limitgate._stores.shm.operations import decide
from limitgate._stores.shm.region import RETIRED, Region
from limitgate._stores.shm.table import Table
from limitgate._stores.shm.views import TableKeys, TableStats

Operation = Callable[[Table, Any, int], list[Any]]

_CHECK_US = 1_000_000
#: What a number in the table raises if it is out of range.
_DAMAGE = (IndexError, ValueError)


class Sharing(NamedTuple):
    """Which processes use a table, and whether its counts outlast their server."""

    identity: str
    lasting: bool
    #: What the table of format 1 that this one takes over from may have been known by.
    former: tuple[str, ...] = ()
    #: Whether the identity is the directory in which the table outlasts a reboot.
    is_on_disk: bool = False


class LocalStore(Store):
    def __init__(
        self,
        sharing: Sharing | None,
        capacity: int,
        timeout_s: float,
        clock: Clock = time.time_ns,
        note_words: int = 0,
    ) -> None:
        self.batcher = None
        self._sharing = sharing
        self._size, self._note_words = size_for(capacity, note_words), note_words
        self._timeout_s = timeout_s
        self._clock = None if clock is time.time_ns else clock
        self._log_eviction = Notice(
            "The table is full, and %d live counters have been dropped so far, from the policies "
            "that held the most. Raise `capacity`, which is now %d.",
            every_s=60,
        )
        self._log_stall = Notice(
            "The thread %d stopped while it held the counters' lock. The others go on without it.",
            every_s=60,
        )
        self._log_damage = Notice("The counters' table is damaged, and starts anew.", every_s=60)
        self._log_no_move = Notice(
            "The counters' file was deleted, and new workers will not find it: %s", every_s=60
        )
        former = migrate_v1.find(sharing.former) if sharing else None
        self._use(self._open(None, former))
        if former is not None:
            former.merge_into(self.table, self.transact, self.now_us())
        process.track(self)

    @property
    def stats(self) -> TableStats:
        return TableStats(self)

    def ends_with_server(self) -> bool:
        return self._sharing is not None and not self._sharing.lasting

    @property
    def keys(self) -> TableKeys:
        return TableKeys(self)

    def clear_if_private(self) -> None:
        if self._sharing is None and self.table.accounts:
            self._use(self._open(None))

    def decide(self, charges: list[Charge]) -> list[Verdict]:
        return self._run(None, charges)

    def run(self, operation: int, charges: Sequence[Charge]) -> list[Verdict]:
        return self._run(operations.BY_NUMBER[operation], charges)

    def transact(self, operation: Operation, items: Any) -> list[Any]:
        """Do another module's operation under the table's lock."""
        return self._run(operation, items)

    def configure(self, settings: Settings) -> None:
        self._timeout_s = settings.store_timeout

    def now_us(self) -> int:
        return native.now_us() if self._clock is None else self._clock() // 1000

    def _run(self, operation: Operation | None, items: Any) -> list[Verdict]:
        """Do an operation with the table's lock held, at the time read under that lock.

        `None` stands for `decide`, which the compiled build then calls as a C function.
        """
        table, verdicts = self.table, None
        # A signal handler may raise at any call, so both ends of the lock lie inside `try`.
        try:
            status = table.latch.acquire()
            if not status or self._wait_for_lock(table, status):
                now = native.now_us() if self._clock is None else self.now_us()
                # The next check lies further off than this only after the clock has stepped back.
                if 0 < table.words[CHECK_AT] - now < 2 * _CHECK_US and not table.words[RETIRED]:
                    try:
                        if table.words[STEP]:
                            table.recover()
                        if operation is None:
                            verdicts = decide(table, items, now)
                        else:
                            verdicts = operation(table, items, now)
                    except _DAMAGE:
                        table.region.wipe()
                    # If the others went on without this thread, their copy may lack what it did.
                    # To repeat a charge errs on the safe side, and to repeat a refund does not.
                    if table.words[RETIRED] and operation is not operations.settle:
                        verdicts = None
                table.latch.release()
        except BaseException:
            table.region.lock.mend()
            table.latch.release()
            raise
        if verdicts is None:
            self._check_file(table)
            return self._run(operation, items)
        if table.evicted:
            self._note_eviction(table)
        return verdicts

    def _wait_for_lock(self, table: Table, status: int) -> bool:
        """Behind a holder that has stopped, this gives up, and retires the table."""
        if locks.wait_for(table.region.lock, status, self._timeout_s):
            return True
        table.region.retire()
        self._log_stall(table.region.lock.holder())
        return False

    def _note_eviction(self, table: Table) -> None:
        table.evicted = False
        self._log_eviction(table.words[EVICTIONS], table.capacity)

    def _use(self, table: Table) -> None:
        self.table = self.identity = table

    def current_table(self) -> Table:
        """For a reader, which joins a file that has replaced ours, and puts no deleted one back."""
        if not self.table.region.is_current() and not self.table.region.is_deleted():
            self._check_file(self.table)
        return self.table

    def _check_file(self, table: Table) -> None:
        """Move on if our file is retired, or gone, as after systemd's RemoveIPC or a /tmp cleaner.

        While `CHECK_AT` lies in the past nobody counts in the old table, so every process comes
        here, and the first takes all the counts along.
        """
        if self.table is table and not table.region.is_current():
            if table.region.is_wiped():
                self._log_damage()
            try:
                self._use(self._open(table))
            except StoreUnavailable as error:
                if table.region.is_retired():
                    raise
                self._log_no_move(error)
        self.table.words[CHECK_AT] = self.now_us() + _CHECK_US
        if self._sharing is not None and self._sharing.is_on_disk:
            # Nobody counts after that time without coming here first, so this covers every write.
            self.table.region.flush_after(_CHECK_US / 1e6)

    def _open(self, previous: Table | None, former: migrate_v1.OldTable | None = None) -> Table:
        def fill(region: Region, old: Region | None) -> None:
            struct.pack_into("q", region.memory, 8 * NOTE_WORDS, self._note_words)
            table, source = Table(region), Table(old) if old else previous
            if source and not source.region.is_wiped():
                resize.copy(source, table, self.now_us())
            else:
                secret = int.from_bytes(os.urandom(8), signed=True)
                table.words[SECRET] = former.secret if former else secret

        size = self._size
        if self._sharing is None:
            fill(region := Region.private(size), None)
            return Table(region)

        # Compiled, a closure that called `fill` would form a cycle, and keep a closed table open.
        join = partial(_join, self._sharing, size, fill)
        key = Table, self._sharing.identity, *directory.directories()
        return process.shared(key, join, lambda table: table.region.is_current())


def _join(sharing: Sharing, size: int, fill: shared_file.Fill) -> Table:
    if sharing.is_on_disk:
        return Table(shared_file.open_on_disk(sharing.identity, size, fill))
    identity = f"counters {sharing.identity}"
    if not sharing.lasting:
        keep_list().keep(identity)
    return Table(shared_file.open_shared(identity, size, fill, sharing.lasting))
