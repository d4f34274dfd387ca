"""The decorator behind `Limiter.pace`."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any

from limitgate._engine.hold import Hold


def paced(function: Any, hold_for: Callable[..., Hold]) -> Any:
    """`function`, inside the hold that its arguments give. A generator's lasts until it ends."""
    if not callable(function):
        raise TypeError('pace needs a key, as in @limiter.pace("vendor")')

    def call(*args: Any, **kwargs: Any) -> Any:
        with hold_for(*args, **kwargs):
            return function(*args, **kwargs)

    async def acall(*args: Any, **kwargs: Any) -> Any:
        async with hold_for(*args, **kwargs):
            return await function(*args, **kwargs)

    def iterate(*args: Any, **kwargs: Any) -> Any:
        with hold_for(*args, **kwargs):
            return (yield from function(*args, **kwargs))

    async def aiterate(*args: Any, **kwargs: Any) -> Any:
        items = contextlib.aclosing(function(*args, **kwargs))
        async with hold_for(*args, **kwargs), items as stream:
            async for item in stream:
                yield item

    # Another library's plain wrapper may hide that a function is async, as OpenAI's client's does.
    inner = inspect.unwrap(function, stop=inspect.iscoroutinefunction)
    if inspect.iscoroutinefunction(inner):
        return functools.wraps(function)(acall)
    if inspect.isasyncgenfunction(function):
        return functools.wraps(function)(aiterate)
    return functools.wraps(function)(iterate if inspect.isgeneratorfunction(function) else call)
