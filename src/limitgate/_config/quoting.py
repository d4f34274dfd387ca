"""Quoting what users wrote in a message: short, on one line, and with no variable's value."""

import difflib
import json
import reprlib
from collections.abc import Iterable
from typing import Self

_SHOWN_CHARACTERS = 80


class Written(str):
    """Text that is shown as it was written, since a variable's value may be a secret."""

    written: str

    @classmethod
    def of(cls, value: str, written: str) -> Self:
        text = cls(value)
        text.written = written
        return text


def as_written(text: str) -> str:
    return text.written if isinstance(text, Written) else text


def shown(value: object) -> str:
    """A user's value as a message quotes it: short, and on one line."""
    if isinstance(value, str):
        value = as_written(value)
        text = value[:_SHOWN_CHARACTERS] + ("..." if len(value) > _SHOWN_CHARACTERS else "")
        return json.dumps(text, ensure_ascii=not text.isprintable())
    if isinstance(value, list | dict):  # Its items may hold the values of variables.
        return "a list" if isinstance(value, list) else "an object"
    return json.dumps(value) if value is None or isinstance(value, bool) else reprlib.repr(value)


def place_of(name: object) -> str:
    """A user's name for something, as one step of a fault's place."""
    return name if isinstance(name, str) and shown(name) == f'"{name}"' else shown(name)


def suggestion(word: object, choices: Iterable[str]) -> str:
    """The remedy for a word that is none of `choices`."""
    known = list(choices)
    if close := difflib.get_close_matches(str(word)[:_SHOWN_CHARACTERS].casefold(), known, 1):
        return f"did you mean {shown(close[0])}?"
    return "use one of " + ", ".join(known[:40])


def text_of(name: object) -> str:
    """For a member of a `(str, Enum)` class, `str` would give its name in place of its value."""
    return str.__str__(name) if isinstance(name, str) else str(name)
