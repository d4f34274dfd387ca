"""General kinds of value: numbers, words, lists and named objects."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from limitgate._config.form import Faults, Kind, entries, kind, spelled
from limitgate._config.quoting import place_of, shown, suggestion
from limitgate._core.errors import PolicyError

T = TypeVar("T")

MAX_NAME_LENGTH, MAX_TEXT_LENGTH = 256, 2048
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_RATE = re.compile(r"\s*([0-9]{1,15})\s*(?:r?/|per )\s*[0-9]*\s*[a-z]+\s*", re.IGNORECASE)
_SIZE = re.compile(r"([0-9]{1,15}) *([kmg]?)(?:i?b)?", re.IGNORECASE | re.ASCII)
_WHOLE = re.compile(r"\s*[-+]?[0-9]{1,15}(\.0)?\s*")


def whole_number(least: int, most: int) -> Kind[int]:
    @kind(type="integer", minimum=least, maximum=most)
    def number(value: object) -> int:
        read = value
        if isinstance(value, str | float) and _WHOLE.fullmatch(str(value)):
            read = int(float(value))
        if isinstance(read, str) and (rate := _RATE.fullmatch(read)):
            raise PolicyError(
                f"{shown(value)} is a rate, not a whole number; write {rate[1]} here, and give "
                'the time as "window", such as "1m"'
            )
        if isinstance(read, bool) or not isinstance(read, int):
            raise PolicyError(f"{shown(value)} is not a whole number; write digits only, as in 100")
        if not least <= read <= most:
            raise PolicyError(f"{shown(value)} is out of range; write from {least} to {most:,}")
        return read

    return number


@kind(type=["integer", "string"], examples=["16 MiB"])
def size(value: object) -> int:
    """Bytes. As in nginx, a k is 1,024."""
    if not (match := _SIZE.fullmatch(str(value).strip())):
        raise PolicyError(f'{shown(value)} is not a size; write "16 MiB" or a number of bytes')
    unit = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}[match[2].lower()]
    return whole_number(1, 1 << 30).read(int(match[1]) * unit)


def text(value: object, example: str) -> str:
    """One line of text, without the spaces around it."""
    if not isinstance(value, str) or not value.strip() or _CONTROL.search(value.strip()):
        raise PolicyError(f"{shown(value)} is not a line of text; write it like {shown(example)}")
    if len(value) > MAX_TEXT_LENGTH:
        raise PolicyError(f"{shown(value)} is too long; keep to {MAX_TEXT_LENGTH} characters")
    return value.strip()


@kind(type="string", minLength=1, maxLength=MAX_NAME_LENGTH)
def name(value: object) -> str:
    read = text(value, "api")
    if len(read) > MAX_NAME_LENGTH:
        raise PolicyError(f"{shown(value)} is too long; keep to {MAX_NAME_LENGTH} characters")
    return read


@kind(type="string")
def note(value: object) -> str:
    if not isinstance(value, str):
        raise PolicyError(f"{shown(value)} is not text; write it in quotes")
    return value


def one_of(*choices: str) -> Kind[str]:
    by_spelling = {spelled(choice): choice for choice in choices}

    @kind(enum=list(choices))
    def choice(value: object) -> str:
        if not isinstance(value, str) or spelled(value) not in by_spelling:
            raise PolicyError(f"{shown(value)} is not known; {suggestion(shown(value), choices)}")
        return by_spelling[spelled(value)]

    return choice


def list_of(item: Kind[T], *, may_be_empty: bool = True) -> Kind[tuple[T, ...]]:
    """A list, or one item that stands for a list of one."""
    array = {"type": "array", "items": item.schema, "minItems": 0 if may_be_empty else 1}

    @kind(anyOf=[array, item.schema])
    def items(value: Any) -> tuple[T, ...]:
        if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
            return (item.read(value),)
        faults, read = Faults(), []
        for index, each in enumerate(value):
            with faults.at(f"[{index}]"):
                read.append(item.read(each))
        faults.check()
        if not read and not may_be_empty:
            raise PolicyError("an empty list matches nothing; add an item or leave the field out")
        return tuple(read)

    return items


def by_name(item: Kind[T], example: str) -> Kind[dict[str, T]]:
    """An object whose names the user chooses. They are kept case-folded."""

    @kind(type="object", additionalProperties=item.schema)
    def named(value: object) -> dict[str, T]:
        faults = Faults()
        read: dict[str, T] = {}
        for typed, each in entries(value, example):
            with faults.at(place_of(typed)):
                key = name.read(typed).casefold()
                if key in read:
                    raise PolicyError("this name is given twice; keep one")
                read[key] = item.read(each)
        faults.check()
        return read

    return named


@kind()
def function(value: Any) -> Callable[..., Any]:
    if not callable(value):
        raise PolicyError(f"{shown(value)} is not a function; pass one that takes the request")
    checked: Callable[..., Any] = value
    return checked


def or_function(other: Kind[T]) -> Kind[T | Callable[..., Any]]:
    """In Python, a function of the request may stand for the value."""
    return Kind(lambda value: value if callable(value) else other.read(value), other.schema)
