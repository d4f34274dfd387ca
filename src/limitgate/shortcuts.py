"""Finds the charge of a request that meets one plain limit, with as little reading as it takes."""

from collections.abc import Callable
from typing import Any, Literal

from limitgate.memo import MOST_REMEMBERED, remember
from limitgate.plan import Limit, Plan
from limitgate.policy.http import COMMON_METHODS
from limitgate.request.view import BadRequest, Request
from limitgate.stores.operations import Charge, repeatable

#: Makes a `Request` of a scope or an environ.
Reader = Callable[[Any], Request]
#: A limit, and its charge for each recent peer whose address is the key.
Lane = tuple[Limit | None, dict[str | None, Charge]]

_NO_LANE: Lane = None, {}
_LONGEST_PATH = 256


class Shortcuts:
    """The caches hold what one plan says and no counts, so they cannot go stale."""

    __slots__ = ("_by_limit", "_keys", "_plan", "_read", "_remembered", "heeds_path", "lanes")

    def __init__(self, plan: Plan, read: Reader | None) -> None:
        self._plan = plan
        self._read = read
        self._keys: dict[str | None, bytes | Literal[False]] = {}
        self._by_limit: dict[Limit, Lane] = {
            limit: (limit, {}) for limit in plan.limits if not callable(limit.policy.key)
        }
        self._remembered = 0
        self.heeds_path = plan.matcher.heeds_path
        #: By method and path. An OPTIONS request may be a preflight, which only its headers tell.
        self.lanes: dict[str, dict[str, Lane]] = {
            method: {} for method in COMMON_METHODS if method != "OPTIONS"
        }

    @staticmethod
    def suit(plan: Plan) -> bool:
        """Whether a plan chooses its limits without looking at headers."""
        lists = (plan.settings.allow, plan.settings.deny)
        return not plan.matcher.heeds_host and not any(each and each.values for each in lists)

    def lane_of(self, method: str, path: str) -> Lane:
        by_path = self.lanes.get(method)
        # Only the door knows how the rest of a path is encoded.
        if by_path is None or len(path) > _LONGEST_PATH or not path.isascii():
            return _NO_LANE
        match = self._plan.matcher.match_plain(method, path)
        if match and match.plain and not match.watched:
            return remember(by_path, path, self._by_limit.get(match.plain, _NO_LANE))
        return remember(by_path, path, _NO_LANE)

    def key_of(self, peer: str | None) -> bytes | Literal[False]:
        """`False` for a peer whose requests must be read."""
        if (known := self._keys.get(peer)) is not None:
            return known
        plan = self._plan
        client = plan.clients.parse(peer)
        if client.trusted or not client.ip or (plan.has_lists and plan.lists(client)):
            return remember(self._keys, peer, False)
        return remember(self._keys, peer, client.key)

    def charge_of(self, limit: Limit, peer: str | None, raw: object) -> Charge | None:
        """`None` for a listed client or a bad key."""
        if limit.by_address and (key := self.key_of(peer)):
            if self._remembered >= MOST_REMEMBERED:
                self._remembered = 0
                for _, charges in self._by_limit.values():
                    charges.clear()
            self._remembered += 1
            charge = self._by_limit[limit][1][peer] = repeatable(limit.rule, key)
            return charge
        plan, read, read_key = self._plan, self._read, limit.read_key
        if read is None:
            return None
        request = read(raw)
        request.client = plan.clients.identify(request)
        if plan.has_lists and plan.lists(request.client):
            return None
        try:
            return limit.rule, read_key(request), 1, None
        except BadRequest:
            return None
