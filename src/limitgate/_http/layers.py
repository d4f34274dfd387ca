"""The apps inside an app."""

from collections.abc import Iterator
from typing import Any

_DEEPEST_STACK = 100


def layers(app: object) -> Iterator[Any]:
    """An app and the apps inside it, by the attributes that middleware commonly uses."""
    for _ in range(_DEEPEST_STACK):
        yield (app := getattr(app, "__self__", app))
        if (app := getattr(app, "app", None)) is None:
            return
