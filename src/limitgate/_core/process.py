"""The state that belongs to a whole process, and what a fork does to it.

A forked child keeps all of it, so that workers go on with the limiters that their master made. Two
things cannot be inherited. Locks are renewed by `after_fork`. Threads and sockets are held in a
`ForkLocal`, which gives each process its own.

Nothing here takes a lock, as a finalizer or a signal handler may call it at any time. Threads that
race for a key may each make an object, and all get the first.
"""

import contextlib
import os
import sys
import weakref
from collections.abc import Callable, Collection, Hashable
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")


class Process:
    def __init__(self) -> None:
        #: Set by `limitgate.testing.isolate`, as parallel test workers look like a server's.
        self.is_isolated = False
        self._tracked: weakref.WeakSet[Any] = weakref.WeakSet()
        self._shared: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()
        self._kept: dict[Hashable, Any] = {}

    @property
    def in_django_tests(self) -> bool:
        """Django has no hook that runs before its settings, which may make limiters."""
        return sys.argv[1:2] == ["test"] and "django.core.management" in sys.modules

    @property
    def in_test_run(self) -> bool:
        return self.is_isolated or self.in_django_tests

    def track(self, item: object) -> None:
        """List an object in `tracked` for as long as it lives."""
        self._tracked.add(item)

    def tracked(self, kind: type[Item]) -> list[Item]:
        return [item for item in members(self._tracked) if isinstance(item, kind)]

    def shared(
        self, key: Hashable, make: Callable[[], Item], is_current: Callable[[Item], object] = id
    ) -> Item:
        """The one object for a key, for as long as anything refers to it and it `is_current`."""
        item: Item | None = self._shared.get(key)
        if item is not None and not is_current(item):
            self._shared.pop(key, None)
            item = None
        return self._shared.setdefault(key, make()) if item is None else item

    def kept(self, key: Hashable, make: Callable[[], Item]) -> Item:
        """The one object for a key, until the process ends."""
        item: Item | None = self._kept.get(key)
        return self._kept.setdefault(key, make()) if item is None else item

    def after_fork(self) -> None:
        """Runs in the child. Each tracked or kept object may have a method of this name."""
        for item in [*members(self._tracked), *self._kept.values()]:
            if hasattr(item, "after_fork"):
                item.after_fork()


class ForkLocal(Generic[Item]):
    """One object for each process. This goes by the pid, as uWSGI forks without running hooks."""

    def __init__(self, make: Callable[[], Item]) -> None:
        self._make = make
        self._item, self._pid = make(), os.getpid()

    def get(self) -> Item:
        if self._pid != os.getpid():
            self._item, self._pid = self._make(), os.getpid()
        return self._item


def members(collection: Collection[Item]) -> list[Item]:
    """List a weak collection. Before Python 3.14, that raises if another thread adds to it."""
    while True:
        with contextlib.suppress(RuntimeError):
            return list(collection)


process = Process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=process.after_fork)
