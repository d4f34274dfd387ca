"""Turning the lines of one log into entries, and counting those that give none."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from limitgate._replay import formats
from limitgate._replay.entries import Entry, Layout, LogError, NoRequest
from limitgate._replay.records import OtherRecord, Records, columns, json_object
from limitgate._replay.wrappers import Unwrapper

_FIELDS = re.compile(r"(?i)#Fields:(.*)")
_METHOD = re.compile(r"\b(?:GET|POST|PUT|PATCH|DELETE|HEAD|OPTIONS)\b")
_ERROR_LOG = re.compile(r"\[(?:\w*+:)?(?:error|warn|crit|info|notice)\]")
_JSON_PIECE = re.compile(r'\[?\s*+\{|"[^"]*+":')
_QUERY = re.compile(r'\?[^\s"]+')


class Hints(NamedTuple):
    """The logs' layout, as far as the user has given it."""

    log_format: Layout | None = None
    #: The field that holds each variable.
    fields: Mapping[str, str] = {}


class Reader:
    def __init__(self, path: str, hints: Hints) -> None:
        self._path, self._hints = path, hints
        self._unwrapper = Unwrapper()
        #: The layout of the latest request comes first.
        self._layouts: list[Layout] = (
            [hints.log_format]
            if hints.log_format
            else [Records(json_object, formats.JSON_FIELD_NAMES, hints.fields), *formats.TEMPLATES]
        )
        self._w3c: Layout | None = None
        self._lines = self._requests = 0
        #: Skipped lines that held no request, and those that seem to have held one.
        self._empty_requests = self._lost_requests = 0
        self._first_lost = ""
        self.skipped = 0
        self.first_skipped = ""
        #: The names of the formats that requests were read in.
        self.formats: set[str] = set()

    def read(self, lines: list[str]) -> list[Entry]:
        entries: list[Entry] = []
        read = self._layouts[0].read
        for number, line in enumerate(lines, self._lines + 1):
            try:
                entry = read(line)
            except (ValueError, OtherRecord):
                entry = None
            if entry is not None:
                entries.append(entry)
            else:
                entries += self._search(line, number)
                read = self._layouts[0].read
        self._lines += len(lines)
        self._requests += len(entries)
        self.formats.update({entry.layout.name for entry in entries})
        return entries

    def check(self) -> None:
        """Refuse a log whose requests were mostly lost, as the rest would give a false picture."""
        problem = self._first_lost or self.first_skipped
        if self.skipped and not (self._requests or self._empty_requests):
            raise LogError(f"no line of {self._path} can be read as a request. {problem}")
        if self._lost_requests > self._requests:
            raise LogError(
                f"only {self._requests:,} requests in {self._path} can be read, and "
                f"{self._lost_requests:,} lines that look like requests cannot. {problem}"
            )

    def _search(self, line: str, number: int) -> list[Entry]:
        """Try every layout, with and without the line's wrappers."""
        texts, times = self._unwrapper.layers(line)
        if not texts or not (inner := texts[-1].strip()):
            return []
        if inner[0] == "#":
            if directive := _FIELDS.match(inner):
                self._use_columns(directive[1].split())
            return []
        fault = None
        for layout in self._layouts:
            for text in texts:
                try:
                    if (entry := layout.read(text)) is not None:
                        if layout is not self._layouts[0]:
                            self._layouts.remove(layout)
                            self._layouts.insert(0, layout)
                        return [entry] * times
                except OtherRecord:
                    return []
                except ValueError as error:
                    fault = fault or error
        self._skip(texts[0].strip(), inner, number, fault)
        return []

    def _use_columns(self, names: list[str]) -> None:
        if not self._hints.log_format:
            others = [layout for layout in self._layouts if layout is not self._w3c]
            self._w3c = Records(columns(names), formats.W3C_FIELD_NAMES, self._hints.fields)
            self._layouts = [self._w3c, *others]

    def _skip(self, line: str, inner: str, number: int, fault: ValueError | None) -> None:
        self.skipped += 1
        is_empty = isinstance(fault, NoRequest)
        is_lost = not is_empty and bool(_METHOD.search(line)) and not _ERROR_LOG.search(line)
        self._empty_requests += is_empty
        self._lost_requests += is_lost
        if self.first_skipped and (self._first_lost or not is_lost):
            return
        # A query may hold a secret, and so may any field of a record.
        shown = "{…}" if _JSON_PIECE.match(inner) else _QUERY.sub("?…", line[:200])
        problem = f"{self._path} line {number}: {shown} ({fault or self._advice(inner)})"
        self.first_skipped = self.first_skipped or problem
        if is_lost:
            self._first_lost = problem

    def _advice(self, line: str) -> str:
        if self._hints.log_format:
            return "it does not fit --log-format"
        if "\0" in line:
            return "it is not text; only gzip, bzip2 and xz are unpacked, so pipe any other in"
        if _JSON_PIECE.match(line):
            return "it is not one whole JSON object; `jq -c` writes one on each line"
        if self._w3c:
            return "it does not have the columns that #Fields names"
        return (
            "its layout is not known; give it with --log-format, or keep a W3C log's #Fields line"
        )
