"""Finding words, numbers and a head's end in the bytes of a message, with few objects made."""

import string
from collections.abc import Sequence
from typing import Final

MAX_HEAD_BYTES: Final = 65_536
#: The characters of a field's name or a method, and those of a field's value.
TOKEN: Final = string.ascii_letters + string.digits + "!#$%&'*+-.^_`|~"
TEXT: Final = "".join(map(chr, [ord("\t"), *range(0x20, 0x7F), *range(0x80, 0x100)]))

_CR, _LF = b"\r\n"
_LOWER: Final = bytes(range(256)).lower()
_TLS_HANDSHAKE: Final = 0x16
_MAX_DIGITS: Final = 18


class BadMessage(Exception):
    """A message that breaks HTTP's rules. `status` is the answer if it is a request."""

    def __init__(self, problem: str, status: int = 400) -> None:
        super().__init__(problem)
        self.status = status


def byte_table(allowed: str, but: str = "") -> bytes:
    """For each byte, whether `skip` passes it."""
    return bytes([chr(byte) in allowed and chr(byte) not in but for byte in range(256)])


def skip(data: bytes, at: int, table: bytes) -> int:
    """Where the first byte from `data[at]` on is that the table does not allow."""
    # Compiled, these two are bare pointers. `size` bounds the one, and a table has every byte.
    scanned, allowed, size = data, table, len(data)
    while at < size and allowed[scanned[at]]:
        at += 1
    return at


def stripped(data: bytes, start: int, end: int) -> str:
    while start < end and data[start] <= ord(" "):
        start += 1
    while start < end and data[end - 1] <= ord(" "):
        end -= 1
    return data[start:end].decode("latin-1")


def has_word(data: bytes, at: int, word: str) -> bool:
    """Whether a lower-case word stands at `data[at]`, in any letter case."""
    if at + len(word) > len(data):
        return False
    for character in word:
        if _LOWER[data[at]] != ord(character):
            return False
        at += 1
    return True


def prefilter_for(names: Sequence[str], prefixes: Sequence[str]) -> bytes:
    """A table that rules out most other names by their first letter and their length."""
    indexes = {prefilter_index(ord(name[0]), len(name)) for name in names}
    indexes |= {
        prefilter_index(ord(prefix[0]), length) for prefix in prefixes for length in range(32)
    }
    return bytes([index in indexes for index in range(32 * 32)])


def prefilter_index(initial: int, length: int) -> int:
    """A name's entry in a prefilter."""
    return (initial & 31) << 5 | length & 31


def by_length(names: Sequence[str]) -> list[list[str]]:
    longest = max(map(len, names))
    return [[name for name in names if len(name) == size] for size in range(longest + 1)]


def name_among(names_by_length: list[list[str]], data: bytes, start: int, end: int) -> str | None:
    if end - start < len(names_by_length):
        names = names_by_length[end - start]
        for name in names:
            if has_word(data, start, name):
                return name
    return None


def number_in(digits: str) -> int:
    """The number that is written in decimal digits alone, or -1."""
    if not 0 < len(digits) <= _MAX_DIGITS:
        return -1
    number = 0
    for digit in digits:
        if not ord("0") <= ord(digit) <= ord("9"):
            return -1
        number = 10 * number + ord(digit) - ord("0")
    return number


def has_head(data: bytes, start: int, searched: int) -> bool:
    """Whether a whole head has come at `data[start]`. Its CRLF CRLF then stops every scan of it.

    An earlier call has seen its first `searched` bytes, so a head that trickles is read once.
    """
    resume = start + max(searched - 3, 0)
    if data.endswith(b"\r\n\r\n", resume):
        return True
    at, size = resume + 3, len(data)
    while at < size:
        if data[at] > _CR:  # No four bytes that include this one can be the end.
            at += 4
        elif data[at] == data[at - 2] == _LF and data[at - 1] == data[at - 3] == _CR:
            return True
        else:
            at += 1
    check_size(size - start - 3)
    if data.find(b"\n\n", resume) >= 0 or data[start] == _TLS_HANDSHAKE:
        raise BadMessage("this is not HTTP with CRLF line ends")
    return False


def check_size(head_bytes: int) -> None:
    if head_bytes > MAX_HEAD_BYTES:
        raise BadMessage(f"the head is over {MAX_HEAD_BYTES} bytes", 431)
