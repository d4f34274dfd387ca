"""What the clients of one policy asked for, and what that means for its limit."""

import functools
import heapq
import math

import msgspec

from limitgate._core.charges import Verdict
from limitgate._core.fingerprints import is_fingerprint
from limitgate._core.view import RequestView
from limitgate._engine.limits import Limit
from limitgate._request import encoding


class _Client(msgspec.Struct, gc=False):
    #: Its rule has the lowest limit that would have admitted all of this client's requests.
    counter: Verdict
    requests: int = 0
    limited: int = 0
    name: str = ""


class HardestHit(msgspec.Struct):
    client: str
    requests: int
    limited: int


class Demand:
    def __init__(self, limit: Limit) -> None:
        self._limit = limit
        # Under a leaky bucket, no limit admits requests that come together; only a burst does.
        # A limit of 0 closes a route, and tokens are not replayed.
        policy = limit.policy
        is_tunable = policy.limit != 0 and limit.tariff is None
        self._is_rate = is_tunable and policy.algorithm not in ("concurrency", "leaky-bucket")
        # Clients with the same need share one rule.
        self._rule_of = functools.lru_cache(1024)(lambda size: limit.rule.resized(size, size))
        self.clients: dict[bytes, _Client] = {}

    def add(self, request: RequestView, key: bytes, cost: int, now: int, is_limited: bool) -> None:
        if (client := self.clients.get(key)) is None:
            client = self.clients[key] = _Client(Verdict(self._rule_of(1), now))
        client.requests += 1
        if is_limited:
            client.limited += 1
            client.name = client.name or self._name(request, key)
        if not self._is_rate:
            return
        counter = client.counter
        counter.now_us = now
        while True:
            counter.drain = 0  # As if its present limit had always held.
            counter.rule.algorithm.step(counter, cost)
            if counter.allowed:
                return
            needed = counter.rule.size - counter.remaining + cost
            counter.rule = self._rule_of(needed)

    def limit_for_share(self, per_mille: int) -> int | None:
        """A limit that this share of the clients would never have met, with no burst."""
        if not self._is_rate or not self.clients:
            return None
        needs = sorted(client.counter.rule.size for client in self.clients.values())
        return needs[math.ceil(len(needs) * per_mille / 1000) - 1]

    def hardest_hit(self, count: int) -> list[HardestHit]:
        top = heapq.nlargest(count, self.clients.values(), key=lambda client: client.limited)
        return [HardestHit(each.name, each.requests, each.limited) for each in top if each.limited]

    def requests_without_key(self) -> int:
        return sum(each.requests for key, each in self.clients.items() if encoding.is_keyless(key))

    def counts_addresses(self) -> bool:
        is_by_address = any(each.kind == "ip" for each in self._limit.policy.key_sources)
        return is_by_address or self.requests_without_key() > 0

    def _name(self, request: RequestView, key: bytes) -> str:
        """Reports get passed around, so a key that may be a secret shows only its start."""
        sources, address = self._limit.policy.key_sources, request.client.ip() or "no address"
        if encoding.is_keyless(key):
            return address
        if is_fingerprint(text := key.decode(errors="replace")):
            return f"{text} from {address}"
        parts = []
        for source, value in zip(sources, encoding.parts_of(key), strict=True):
            if source.name and source.kind != "param":
                parts.append(f"{value[: min(8, len(value) // 2)]}… from {address}")
            else:
                parts.append({"ip": address, "global": "everyone"}.get(source.kind, value))
        return " ".join(parts)
