"""Listing a weak collection that other threads add to."""

import contextlib
from collections.abc import Collection
from typing import TypeVar

Member = TypeVar("Member")


def members(collection: Collection[Member]) -> list[Member]:
    """Before Python 3.14, an addition makes a walk through the collection raise."""
    while True:
        with contextlib.suppress(RuntimeError):
            return list(collection)
