"""Naming a counter without its key, which may be a secret.

An alias is a key that holds the hash by which one store finds a counter, and that store takes it
in place of the plain key. A table's hash is seeded by its secret and the policy, so there an alias
means one counter on one host. Redis's is the same for every policy and host.
"""

import hashlib
import re
from typing import Final

#: Begins an alias. Keys are UTF-8, in which this byte never occurs, so no client can send one.
ALIAS: Final = b"\xfd"

_FINGERPRINT: Final = re.compile("fp:[0-9a-f]{12}")


def fingerprint(alias: bytes) -> str:
    """An alias for people and logs. It is hashed again, as a table's tags could betray its seed."""
    return "fp:" + hashlib.blake2s(alias, digest_size=6).hexdigest()


def is_fingerprint(text: str) -> bool:
    return _FINGERPRINT.fullmatch(text) is not None
