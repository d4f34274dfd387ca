"""A sleep that any thread or event loop can end early."""

import contextlib
import sys
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from limitgate._core import loops
from limitgate._core.errors import ClientLeft
from limitgate._engine.steps import Steps

#: Takes a function to call if the client leaves. Gives one that tells whether it has.
DisconnectHook = Callable[[Callable[[], None]], Callable[[], bool]]

# uvloop rounds a shorter delay down to none.
_SHORTEST_S = 0.001


class Sleeper:
    def __init__(self, watch: DisconnectHook | None = None) -> None:
        self._watch = watch
        self._has_left: Callable[[], bool] = bool
        self._is_woken = False
        self._ring: Callable[[], object] | None = None
        self._timer: Any = None

    def sleep(self, seconds: float) -> Steps:
        """Ends early if `wake` was called since the last sleep. Raises `ClientLeft`."""
        if self._watch is not None:
            self._has_left, self._watch = self._watch(self.wake), None
        self.seconds = seconds
        try:
            yield self
        finally:
            self._is_woken, self._ring = False, None
            if self._timer is not None:
                self._timer.cancel()
        if self._has_left():
            raise ClientLeft

    def wake(self) -> None:
        self._is_woken = True
        if (ring := self._ring) is not None:
            with contextlib.suppress(RuntimeError):  # Its loop has closed.
                ring()

    def on_wake(self, ring: Callable[[], object]) -> None:
        """For a driver: have this called to end the sleep, perhaps at once or twice."""
        self._ring = ring
        if self._is_woken:
            ring()

    def block(self) -> None:
        woken = threading.Event()
        self.on_wake(woken.set)
        woken.wait(self.seconds)

    def start(self) -> Awaitable[None]:
        if loops.on_trio():
            return self._on_trio()
        loop = sys.modules["asyncio"].get_running_loop()
        ended: Awaitable[None] = loop.create_future()
        delay_s = max(self.seconds, _SHORTEST_S) if self.seconds else 0
        self._timer = loop.call_later(delay_s, _finish, ended)
        self.on_wake(partial(loop.call_soon_threadsafe, _finish, ended))
        return ended

    async def _on_trio(self) -> None:
        trio = sys.modules["trio"]
        with trio.CancelScope() as scope:
            self.on_wake(partial(trio.lowlevel.current_trio_token().run_sync_soon, scope.cancel))
            await trio.sleep(self.seconds)


def _finish(ended: Any) -> None:
    if not ended.done():
        ended.set_result(None)
