"""A worker's open connections, and which is evicted when there are too many.

Nothing is kept for each client while there is room. At the limit, all connections are ranked,
and each new one evicts the next in that ranking.
"""

from collections import defaultdict

from limitgate._core.logs import Notice
from limitgate._gate.proxy.connection import Inbound
from limitgate._gate.scoreboard import ACCEPTED, CONNECTION_LIMIT, CONNECTIONS, SHED, Scores
from limitgate._http.guard import Guard

# As many connections as a browser opens. No request is cut short for a client with no more.
_BROWSER_CONNECTIONS = 8
# One ranking is used for limit / 16 evictions, so its cost for each is constant.
_RANKINGS_PER_LIMIT = 16
# Looking at every connection may take about a hundredth of a worker's time.
_ROUND_S_PER_CONNECTION = 20e-6

# The order of eviction. Within each kind, the client with the most connections loses first.
_UNUSED_OF_MANY, _IDLE, _BUSY_OF_MANY, _UNFINISHED = range(4)


class OpenConnections:
    def __init__(self, limit: int, guard: Guard, scores: Scores) -> None:
        self.members: set[Inbound] = set()
        self._limit = limit
        self._guard = guard
        self._words = scores.words
        self._next_round = 0.0
        #: The ranking: (kind, its client's connections, connection). The last is evicted first.
        self._victims: list[tuple[int, int, Inbound]] = []
        self._held: dict[bytes, int] = {}
        self._uses_left = 0
        self._log_full = Notice(
            "A worker has all the %d connections that it may, so those of whoever holds most are "
            "being closed. To hold more, raise --max-connections or the limit on open files.",
            every_s=60,
        )

    def admit(self, newcomer: Inbound) -> None:
        self._words[ACCEPTED] += 1
        victim = self._victim_for(newcomer) if len(self.members) >= self._limit else None
        self.members.add(newcomer)
        if victim is not None:
            self.members.remove(victim)
            victim.abort()
            self._words[SHED] += 1
            self._log_full(self._limit)

    def tick(self, now: float) -> None:
        self._words[CONNECTIONS] = len(self.members)
        self._words[CONNECTION_LIMIT] = self._limit
        if now >= self._next_round:
            self._next_round = now + len(self.members) * _ROUND_S_PER_CONNECTION
            self._victims, self._held, self._uses_left = [], {}, 0
            for member in list(self.members):
                member.tick()

    def _victim_for(self, newcomer: Inbound) -> Inbound:
        if not self._uses_left:
            self._rank()
        self._uses_left -= 1
        while self._victims:
            kind, held, victim = self._victims[-1]
            if kind == _BUSY_OF_MANY and self._held.get(self._client_at(newcomer.peer), 0) >= held:
                break
            self._victims.pop()
            if victim in self.members and (kind == _BUSY_OF_MANY or not victim.is_busy()):
                return victim
        return newcomer

    def _rank(self) -> None:
        by_client: defaultdict[bytes, list[Inbound]] = defaultdict(list)
        for member in self.members:
            by_client[self._client_at(member.peer)].append(member)
        victims = []
        for members in by_client.values():
            # `held` is how many the client still has when it is this connection's turn.
            for held, member in enumerate(sorted(members, key=_by_worth, reverse=True), 1):
                if held > _BROWSER_CONNECTIONS:
                    kind = _BUSY_OF_MANY if member.is_busy() else _UNUSED_OF_MANY
                    victims.append((kind, held, member))
                elif not member.is_busy():
                    victims.append((_IDLE if member.is_idle() else _UNFINISHED, held, member))
        self._victims = sorted(victims, key=_by_eviction_order, reverse=True)
        self._held = {client: len(members) for client, members in by_client.items()}
        self._uses_left = self._limit // _RANKINGS_PER_LIMIT + 1

    def _client_at(self, peer: str) -> bytes:
        """As the policies count it, so the addresses of one IPv6 network are one client."""
        return self._guard.plan().clients.parse(peer).key


def _by_worth(member: Inbound) -> tuple[bool, bool, float]:
    return member.is_busy(), not member.is_idle(), member.deadline


def _by_eviction_order(victim: tuple[int, int, Inbound]) -> tuple[int, int, float]:
    kind, held, member = victim
    return kind, -held, member.deadline
