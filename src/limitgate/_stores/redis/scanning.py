"""Listing the counters that Redis holds, for the commands."""

from collections.abc import Iterator
from typing import Final

from limitgate._core.charges import Charge, Rule
from limitgate._core.errors import StoreUnavailable
from limitgate._core.fingerprints import ALIAS
from limitgate._stores.blocking import run_blocking
from limitgate._stores.redis import script
from limitgate._stores.redis.connection import ReplyError, pack_command
from limitgate._stores.redis.dialer import Dialer
from limitgate._stores.redis.failures import failure_of
from limitgate._stores.redis.node import Node
from limitgate._stores.redis.routing import Routes
from limitgate._stores.remote import Failure

# Redis looks at this many keys in under a millisecond, and serves others between two calls.
_KEYS_A_CALL: Final = 500


class RedisKeys:
    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer

    def alias(self, charge: Charge) -> bytes:
        return ALIAS + script.digest(charge.key)

    def aliases(self, rules: list[Rule]) -> Iterator[tuple[Rule, bytes]]:
        routes = Routes(self._dialer, may_block=True)
        by_start = {script.key_start(rule.label): rule for rule in rules}
        run_blocking(routes.learn_slots())  # A plain address may be that of a Cluster's node.
        try:
            for name in (name for node in routes.in_use() for name in _names(node)):
                start, brace, digest = name.rpartition(b"{")
                if (rule := by_start.get(start + brace)) is not None:
                    yield rule, ALIAS + bytes.fromhex(digest[:-1].decode())
        except Failure as failure:
            raise StoreUnavailable(str(failure)) from None


def _names(node: Node) -> Iterator[bytes]:
    cursor = None
    while cursor != b"0":
        command = pack_command(("SCAN", cursor or 0, "MATCH", "limitgate:*", "COUNT", _KEYS_A_CALL))
        if isinstance(reply := run_blocking(node.ask(command)), ReplyError):
            raise failure_of(node.name, reply)
        cursor, names = reply
        yield from names
