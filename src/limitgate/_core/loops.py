"""Which kind of event loop a thread is running. Neither is imported here before the program has."""

import sys
from collections.abc import Awaitable
from typing import TypeVar

Result = TypeVar("Result")


def on_asyncio() -> bool:
    if "asyncio" not in sys.modules:
        return False
    try:
        sys.modules["asyncio"].get_running_loop()
    except RuntimeError:
        return False
    return True


def on_trio() -> bool:
    if "trio" not in sys.modules or on_asyncio():
        return False
    try:
        sys.modules["trio"].lowlevel.current_trio_token()
    except RuntimeError:
        return False
    return True


def is_running() -> bool:
    return on_asyncio() or on_trio()


def shielded(future: Awaitable[Result]) -> Awaitable[Result]:
    """To await this and be cancelled leaves `future` alone, as trio does anyway."""
    shield: Awaitable[Result] = future if on_trio() else sys.modules["asyncio"].shield(future)
    return shield
