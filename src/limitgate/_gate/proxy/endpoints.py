"""The addresses that the backends have, and which of them can be used now."""

import asyncio
import ipaddress
import socket
from collections.abc import Sequence

from limitgate._core.logs import Notice, log
from limitgate._gate import scoreboard
from limitgate._gate.options import Address, Backend
from limitgate._gate.proxy.upstream import Endpoint
from limitgate._gate.scoreboard import Scores, backend_position

_RESOLVE_EVERY_S = 10.0
# For a name with no address that works.
_RESOLVE_SOON_S = 1.0


async def look_up(host: str, port: int) -> list[Address]:
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return [Address(str(each[4][0]), port) for each in found]


def _is_name(address: Address) -> bool:
    try:
        ipaddress.ip_address(address.host)
    except ValueError:
        return address.port is not None
    return False


class Endpoints:
    def __init__(self, backends: Sequence[Backend], scores: Scores) -> None:
        self._backends = backends
        self._scores = scores
        self._by_backend: list[list[Endpoint]] = [[] for _ in backends]
        #: For each backend that has a name, by its position.
        self._resolved_at: dict[int, float] = {}
        self.lookups: dict[int, asyncio.Future[None]] = {}
        self._log_unresolved = Notice("Cannot resolve %s: %s", every_s=60)
        self.listed: list[Endpoint] = []
        #: Those that are up. If none is, all are worth a try.
        self.usable: list[Endpoint] = []
        for position, backend in enumerate(backends):
            if _is_name(backend.address):
                self._resolved_at[position] = -_RESOLVE_EVERY_S
            else:
                self._list(position, [backend.address])

    def mark(self, endpoint: Endpoint, is_up: bool) -> None:
        if endpoint.is_up != is_up:
            endpoint.is_up = is_up
            self._select()
            if is_up:
                log.info("The backend %s is back.", endpoint.address)

    def tick(self, now: float) -> None:
        words = self._scores.words
        for position, endpoints in enumerate(self._by_backend):
            up = sum(each.is_up for each in endpoints)
            words[backend_position(position, scoreboard.ADDRESSES)] = len(endpoints)
            words[backend_position(position, scoreboard.ADDRESSES_UP)] = up
            in_flight = sum(each.in_flight for each in endpoints)
            words[backend_position(position, scoreboard.IN_FLIGHT)] = in_flight
            age_s = now - self._resolved_at.get(position, now)
            is_due = age_s >= (_RESOLVE_EVERY_S if up else _RESOLVE_SOON_S)
            if is_due and position not in self.lookups:
                self._resolved_at[position] = now
                self.lookups[position] = asyncio.ensure_future(self._resolve(position))

    async def _resolve(self, position: int) -> None:
        """While the resolver fails, the last addresses stay."""
        host, port = self._backends[position].address
        try:
            self._list(position, await look_up(host, port or 0))
        except OSError as error:
            self._log_unresolved(host, error)
        finally:
            del self.lookups[position]

    def _list(self, position: int, addresses: list[Address]) -> None:
        known = {each.address: each for each in self._by_backend[position]}
        self._by_backend[position] = [
            known.get(address) or Endpoint(self._backends[position], position, address)
            for address in dict.fromkeys(addresses)
        ]
        for gone in set(known.values()) - set(self._by_backend[position]):
            gone.is_listed = False
            while gone.idle:
                gone.idle.pop().abort()
        self._select()

    def _select(self) -> None:
        """The balancer holds both lists, so they are changed in place."""
        self.listed[:] = [each for endpoints in self._by_backend for each in endpoints]
        self.usable[:] = [each for each in self.listed if each.is_up] or self.listed
