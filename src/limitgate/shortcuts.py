"""Finds the one charge of a request from its peer, method and path alone, where those settle it."""

from typing import Literal

from limitgate.memo import remember
from limitgate.plan import Limit, Plan
from limitgate.policy.http import COMMON_METHODS

_LONGEST_PATH = 256


class Shortcuts:
    """`False` for a peer or a route means that the whole request must be read.

    The caches hold what one plan says and no counts, so they cannot go stale.
    """

    __slots__ = ("_plan", "heeds_path", "keys", "limits")

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.heeds_path = plan.matcher.heeds_path
        self.keys: dict[str | None, bytes | Literal[False]] = {}
        self.limits: dict[str, dict[str, Limit | Literal[False]]] = {
            # An OPTIONS request may be a preflight, which only its headers tell.
            method: {}
            for method in COMMON_METHODS
            if method != "OPTIONS"
        }

    @staticmethod
    def suit(plan: Plan) -> bool:
        """Whether a plan has limits by address, and chooses them without looking at headers."""
        lists = (plan.settings.allow, plan.settings.deny)
        return (
            any(limit.by_address for limit in plan.limits)
            and not plan.matcher.heeds_host
            and not any(each and each.values for each in lists)
        )

    def key_of(self, peer: str | None) -> bytes | Literal[False]:
        if (known := self.keys.get(peer)) is not None:
            return known
        plan = self._plan
        client = plan.clients.parse(peer)
        if client.trusted or not client.ip or (plan.has_lists and plan.lists(client)):
            return remember(self.keys, peer, False)
        return remember(self.keys, peer, client.key)

    def limit_of(self, method: str, path: str) -> Limit | Literal[False]:
        by_path = self.limits.get(method)
        # Only the door knows how the rest of a path is encoded.
        if by_path is None or len(path) > _LONGEST_PATH or not path.isascii():
            return False
        match = self._plan.matcher.match_plain(method, path)
        if match and match.plain and match.plain.by_address and not match.watched:
            return remember(by_path, path, match.plain)
        return remember(by_path, path, False)
