"""The lines of a log file, which may be compressed, damaged, or no log at all."""

import bz2
import codecs
import contextlib
import functools
import gzip
import io
import itertools
import lzma
import zlib
from collections.abc import Callable, Generator
from typing import Any

from limitgate._replay.entries import LogError
from limitgate._replay.wrappers import MAX_LINE_CHARACTERS

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}
# A signature's offset, the signature, its format, and the command that extracts the content.
_UNSUPPORTED = (
    (0, b"\x28\xb5\x2f\xfd", "zstd", "zstd -dc"),
    (0, b"\x04\x22\x4d\x18", "lz4", "lz4 -dc"),
    (0, b"PK\x03\x04", "zip", "unzip -p"),
    (257, b"ustar\0", "tar", "tar -xOf"),
    (257, b"ustar  \0", "tar", "tar -xOf"),
)


class LogFile:
    """`-` stands for standard input. It is open only while its batches are being read."""

    def __init__(self, path: str) -> None:
        self.path = path
        #: How many of its bytes have been read.
        self.position = 0
        #: Why it could be read only in part.
        self.damage = ""

    def batches(self, size: int) -> Generator[list[str], None, None]:
        is_stdin = self.path == "-"
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(
                open(0 if is_stdin else self.path, "rb", closefd=not is_stdin)
            )
            content: Any = file
            for magic, decompress in _DECOMPRESSORS.items():
                if file.peek(len(magic)).startswith(magic):
                    content = stack.enter_context(decompress(file))
            batch: list[str] = []
            try:
                self._check_supported(content.peek(512))
                is_utf16 = content.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
                text = io.TextIOWrapper(content, "utf-16" if is_utf16 else "utf-8-sig", "replace")
                lines = iter(functools.partial(text.readline, MAX_LINE_CHARACTERS), "")
                while True:
                    for line in itertools.islice(lines, size):
                        if len(line) == MAX_LINE_CHARACTERS:
                            line = _skip_long_line(line, text)
                        batch.append(line)
                    if not batch:
                        return
                    self.position = file.tell() if file.seekable() else 0
                    yield batch
                    batch = []
            except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
                # gzip and bz2 report damage as an `OSError`, which has no number.
                if getattr(error, "errno", None):
                    raise
                self.damage = str(error)
                yield batch

    def _check_supported(self, start: bytes) -> None:
        for offset, magic, name, command in _UNSUPPORTED:
            if start.startswith(magic, offset):
                raise LogError(
                    f"{self.path} is packed with {name}; unpack it first, as in "
                    f"`{command} LOG | limitgate replay FILE -`"
                )


def _skip_long_line(start: str, text: io.TextIOBase) -> str:
    """Read to the end of a line that is too long. Gives a short one that fits no layout."""
    piece = start
    while piece and not piece.endswith("\n"):
        piece = text.readline(MAX_LINE_CHARACTERS)
    return f"(over {MAX_LINE_CHARACTERS} characters) {start[:80]}"
