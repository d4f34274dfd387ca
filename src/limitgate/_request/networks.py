"""Looking an address up among networks, in one step for each distinct prefix length."""

from collections.abc import Iterable
from typing import Final

from limitgate._config.http import Network
from limitgate._core.view import IPV6

#: The rank of what is on no list. Every real rank is lower.
UNLISTED: Final = 1 << 30
_UNLISTED: Final = UNLISTED


class _Prefixes:
    __slots__ = ("ranks", "shift")

    def __init__(self, shift: int) -> None:
        self.shift = shift
        self.ranks: dict[int, int] = {}


class Networks:
    __slots__ = ("_ipv4", "_ipv6")

    def __init__(self, lists: Iterable[Iterable[Network]]) -> None:
        """A network's rank is the position of the first list that has it."""
        ipv4: dict[int, _Prefixes] = {}
        ipv6: dict[int, _Prefixes] = {}
        for rank, networks in enumerate(lists):
            for network in networks:
                shift = network.max_prefixlen - network.prefixlen
                family, flag = (ipv4, 0) if network.version == 4 else (ipv6, IPV6)
                prefix = (int(network.network_address) | flag) >> shift
                family.setdefault(shift, _Prefixes(shift)).ranks.setdefault(prefix, rank)
        self._ipv4, self._ipv6 = list(ipv4.values()), list(ipv6.values())

    def rank(self, number: int) -> int:
        """The lowest rank of a network that holds a client's number."""
        lowest = _UNLISTED
        for prefixes in self._ipv4 if number < IPV6 else self._ipv6:
            rank = prefixes.ranks.get(number >> prefixes.shift)
            if rank is not None and rank < lowest:
                lowest = rank
        return lowest
