"""Keys as the bytes that a counter is found by.

Text is UTF-8, in which the bytes 0xFE and 0xFF never occur. So they can mark an address that
replaces a missing key, and join the parts of a key, and no key's value can imitate either.
"""

from datetime import date
from enum import Enum
from ipaddress import IPv4Address, IPv6Address
from typing import Any, Final
from uuid import UUID

from limitgate._core.errors import BadValue
from limitgate._core.view import Client

Part = str | int | bytes | UUID | Enum | date | IPv4Address | IPv6Address
Key = Part | tuple[Part, ...]

MAX_KEY_BYTES: Final = 16_384
_MAX_KEY_BYTES: Final = MAX_KEY_BYTES
JOINT: Final = b"\xff"
_KEYLESS: Final = b"\xfe"


def encode(key: Any) -> bytes:
    """The bytes of a key. A number and its digits are the same key."""
    if isinstance(key, str):
        try:
            data = str.encode(key)
        except UnicodeError:
            data = key.encode("utf-8", "surrogatepass")
    elif isinstance(key, int):
        data = b"%d" % key
    elif isinstance(key, tuple | list):
        data = JOINT.join([encode(part) for part in key])
    elif isinstance(key, bytes):
        data = key.decode("latin-1").encode()
    else:
        data = encode(_name_of(key))
    if len(data) > _MAX_KEY_BYTES:
        raise BadValue(f"the rate limit key is longer than {MAX_KEY_BYTES} bytes")
    return data


def _name_of(key: Any) -> object:
    """Not just any object's text will do: a model's changes with its fields, and never repeats."""
    kind = key.__class__  # For a proxy, that of its object.
    is_number = hasattr(kind, "__index__")
    if is_number or isinstance(key, UUID | Enum | date | IPv4Address | IPv6Address):
        return str(key)
    if getattr(key, "is_authenticated", None):
        for method in ("get_username", "get_id"):  # Django's, and Flask-Login's.
            if hasattr(key, method):
                return getattr(key, method)()
    raise TypeError(
        "a key is a string, an integer, a UUID, an enum or a tuple of them, not "
        f"{kind.__qualname__}; give its id"
    )


def is_missing(key: object) -> bool:
    """Whether a function's answer means that the request has no key."""
    if isinstance(key, str):
        return not key
    if isinstance(key, tuple):
        return None in key
    return key is None or getattr(key, "is_authenticated", True) is False


def keyless(client: Client) -> bytes:
    """The key of a request that lacks its own."""
    return _KEYLESS + client.key


def is_keyless(key: bytes) -> bool:
    return key.startswith(_KEYLESS)


def parts_of(key: bytes) -> list[str]:
    return [part.decode(errors="replace") for part in key.split(JOINT)]
