"""How the commands print."""

import json
import math
from collections.abc import Iterable

import click
import msgspec
from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Column, Table
from rich.text import Text

# A unit, the next larger one, its seconds, and how many of it make the larger one.
_UNITS = (("h", "d", 3600, 24), ("m", "h", 60, 60), ("s", "m", 1, 60))


def print_json(content: object) -> None:
    """In ASCII, as a file's name or an argument may hold bytes that are not UTF-8."""
    click.echo(json.dumps(msgspec.to_builtins(content), indent=2))


def note(text: str) -> None:
    click.echo(f"note: {printable(text)}", err=True)


def printable(text: object) -> str:
    """The text with control characters escaped, so that it is safe to print."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text))


def print_table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Numbers are right-aligned. Nothing in a cell is markup, and nothing is cut off."""

    def cell(value: object) -> Text:
        if isinstance(value, int):
            return Text(f"{value:,}", justify="right")
        return Text("" if value is None else printable(value))

    columns = (Column(heading, overflow="fold") for heading in headings)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(cell, row))
    Console(width=None if Console().is_terminal else 200).print(table)


def progress_bar() -> Progress:
    """It shows only on a terminal, and leaves nothing behind."""
    console = Console(stderr=True)
    return Progress(console=console, transient=True, disable=not console.is_terminal)


def format_duration(seconds: float) -> str:
    """A length of time in its two largest units, rounded up."""
    small, large, size, ratio = next((e for e in _UNITS if seconds >= e[2] * e[3]), _UNITS[-1])
    many, few = divmod(math.ceil(seconds / size), ratio)
    return " ".join(f"{n}{unit}" for n, unit in ((many, large), (few, small)) if n) or "0s"
