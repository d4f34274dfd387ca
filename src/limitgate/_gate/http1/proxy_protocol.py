"""The PROXY protocol, versions 1 and 2, by which a balancer names the client of a connection."""

import re
from socket import AF_INET, AF_INET6, inet_ntop, inet_pton

from limitgate._gate.http1.scanning import BadMessage

_V1_START = b"PROXY "
_V1_MAX_BYTES = 107
_V1 = re.compile(rb"PROXY TCP([46]) ([0-9A-Fa-f:.]+) [0-9A-Fa-f:.]+ [0-9]{1,5} [0-9]{1,5}")

_V2_START = b"\r\n\r\n\0\r\nQUIT\n"
_V2_FIXED_BYTES = 16
_V2_LOCAL, _V2_PROXY = 0x20, 0x21
# By the byte that stands for TCP over each: the family, and the size of an address.
_V2_FAMILIES = {0x11: (AF_INET, 4), 0x21: (AF_INET6, 16)}


def read_header(data: bytes) -> tuple[int, str]:
    """The length of the header that `data` starts with, and the client's address.

    The length is 0 while more must come. The address is "" if the header names none, as in a
    balancer's health check. Raises `BadMessage`.
    """
    if data.startswith(_V2_START):
        return _read_v2(data)
    if data.startswith(_V1_START):
        return _read_v1(data)
    if _V1_START.startswith(data) or _V2_START.startswith(data):
        return 0, ""
    raise BadMessage("it sent no PROXY header")


def _read_v1(data: bytes) -> tuple[int, str]:
    end = data.find(b"\r\n", 0, _V1_MAX_BYTES)
    if end < 0:
        if len(data) >= _V1_MAX_BYTES:
            raise BadMessage("its PROXY header is too long")
        return 0, ""
    if data.startswith(b"UNKNOWN", len(_V1_START)):
        return end + 2, ""
    if not (line := _V1.fullmatch(data, 0, end)):
        raise BadMessage("its PROXY header is malformed")
    family = AF_INET if line[1] == b"4" else AF_INET6
    try:
        return end + 2, inet_ntop(family, inet_pton(family, line[2].decode()))
    except OSError:
        raise BadMessage("the address in its PROXY header is malformed") from None


def _read_v2(data: bytes) -> tuple[int, str]:
    if len(data) < _V2_FIXED_BYTES:
        return 0, ""
    command, transport, length = data[12], data[13], int.from_bytes(data[14:16])
    if command not in (_V2_LOCAL, _V2_PROXY):
        raise BadMessage("its PROXY header has an unknown version or command")
    if len(data) < (end := _V2_FIXED_BYTES + length):
        return 0, ""
    if command == _V2_LOCAL or transport not in _V2_FAMILIES:
        return end, ""
    family, size = _V2_FAMILIES[transport]
    if length < 2 * size + 4:
        raise BadMessage("its PROXY header is too short for two addresses and two ports")
    return end, inet_ntop(family, data[_V2_FIXED_BYTES : _V2_FIXED_BYTES + size])
