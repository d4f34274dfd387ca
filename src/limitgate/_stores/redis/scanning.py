"""Listing the counters that Redis holds, for a tool that looks for one by its fingerprint."""

from collections.abc import Iterator
from typing import Final

from limitgate._core.charges import Rule
from limitgate._stores.blocking import result_of, run_blocking
from limitgate._stores.redis import script
from limitgate._stores.redis.connection import ReplyError, pack_command
from limitgate._stores.redis.failures import failure_of
from limitgate._stores.redis.node import Node
from limitgate._stores.redis.routing import Routes

# Redis looks at this many keys in about a millisecond, and serves others between two calls.
_KEYS_A_CALL: Final = 2000


def digests(routes: Routes, rules: list[Rule]) -> Iterator[tuple[Rule, bytes]]:
    by_start = {script.key_start(rule.label): rule for rule in rules}
    run_blocking(routes.learn_slots())  # A plain address may be that of a Cluster's node.
    for node in routes.in_use():
        for name in _names(node):
            start, brace, digest = name.rpartition(b"{")
            if (rule := by_start.get(start + brace)) is not None:
                yield rule, bytes.fromhex(digest[:-1].decode())


def _names(node: Node) -> Iterator[bytes]:
    cursor = None
    while cursor != b"0":
        command = pack_command(("SCAN", cursor or 0, "MATCH", "limitgate:*", "COUNT", _KEYS_A_CALL))
        if isinstance(reply := result_of(node.ask(command)), ReplyError):
            raise failure_of(node.name, reply)
        cursor, names = reply
        yield from names
