"""Looking an address up among networks, by one binary search."""

from bisect import bisect
from collections.abc import Iterable
from typing import Final

from limitgate._config.http import Network
from limitgate._core.view import IPV6

#: The rank of what is on no list. Every real rank is lower.
UNLISTED: Final = 1 << 30


class Networks:
    """All addresses, cut into ranges that each have one rank."""

    def __init__(self, lists: Iterable[Iterable[Network]]) -> None:
        """A network's rank is the position of the first list that has it."""
        self._cuts: list[int] = []
        #: That of the range before each cut, and of the range after the last.
        self._ranks = [UNLISTED]
        # Two networks are apart, or one holds the other. So those around an address are a stack.
        around: list[tuple[int, int]] = []
        spans = [_span(each, rank) for rank, networks in enumerate(lists) for each in networks]
        for start, negated_end, rank in sorted(spans):
            self._leave(around, start)
            around.append((-negated_end, min(rank, self._ranks[-1])))
            self._cut(start, around[-1][1])
        self._leave(around, 2 * IPV6)

    def _leave(self, around: list[tuple[int, int]], number: int) -> None:
        while around and around[-1][0] <= number:
            end, _ = around.pop()
            self._cut(end, around[-1][1] if around else UNLISTED)

    def _cut(self, number: int, rank: int) -> None:
        self._cuts.append(number)
        self._ranks.append(rank)

    def rank(self, number: int) -> int:
        """The lowest rank of a network that holds a client's number."""
        return self._ranks[bisect(self._cuts, number)]


def _span(network: Network, rank: int) -> tuple[int, int, int]:
    """This sorts a network before those that it holds."""
    start = int(network.network_address) | (IPV6 if network.version == 6 else 0)
    return start, -(start + (1 << network.max_prefixlen - network.prefixlen)), rank
