"""Which server gets which keys: one address, the primary that Sentinel names, or a Cluster."""

import binascii
import contextlib
import time
from typing import Final

from limitgate._config.store_urls import Address
from limitgate._stores.redis.connection import Connection, pack_command
from limitgate._stores.redis.dialer import REFUSED, Dialer
from limitgate._stores.redis.node import Node
from limitgate._stores.remote import Failure, Item, Job, Steps

#: In place of a slot, for a call whose keys may be of any.
ANY_SLOT: Final = -1

_SLOTS: Final = 16_384
# A script holds all of Redis up while it runs.
_MOST_JOBS_A_CALL: Final = 500
_LEARN_EVERY_S: Final = 0.5
_CLUSTER_SLOTS: Final = pack_command(("CLUSTER", "SLOTS"))


class Call:
    """One run of the script, and how it is to be sent next."""

    def __init__(self, slot: int, jobs: list[Job]) -> None:
        self.slot = slot
        self.jobs = jobs
        self.asked_at = 0.0
        #: The server that its slot is moving to, if it was sent there.
        self.asking: Node | None = None
        #: Whether an ASKING was sent before it, whose reply is yet to come.
        self.is_announced = False
        self.with_source = False
        self.met_replica = False


class Trip:
    """The calls that go to one server together."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.calls: list[Call] = []
        #: Set once they are sent.
        self.connection: Connection | None = None
        #: How many of them have had their reply.
        self.answered = 0


class Routes:
    """One process's servers. An address that turns out to enforce slots is treated as a Cluster."""

    def __init__(self, dialer: Dialer, may_block: bool = False) -> None:
        url = dialer.url
        self.has_slots = url.layout == "cluster"
        #: Whether the slots' owners should be asked for before the next call.
        self.is_stale = self.has_slots
        self._dialer = dialer
        self._may_block = may_block
        self._nodes: dict[Address, Node] = {}
        self._owners: dict[int, Node] = {}
        self._learn_at = 0.0
        self._sentinel: Connection | None = None
        if url.layout == "sentinel":
            self._seeds = [Node(dialer, None, may_block)]
        else:
            self._seeds = [self.node_at(address) for address in url.addresses]

    def node_at(self, address: Address) -> Node:
        return self._nodes.setdefault(address, Node(self._dialer, address, self._may_block))

    def knows_shards(self) -> bool:
        """An endpoint that enforces slots and never redirects is the only way to its shards."""
        return self.is_stale or bool(self._owners)

    def node_for(self, call: Call) -> Node:
        """Any server will do for a slot with no known owner, as it names the right one."""
        if (known := call.asking or self._owners.get(call.slot)) is not None:
            return known
        for node in self._seeds:
            if node.failure is None:
                break
        return node

    def trips_for(self, calls: list[Call]) -> list[Trip]:
        trips: dict[Node, Trip] = {}
        for call in calls:
            node = self.node_for(call)
            if node not in trips:
                trips[node] = Trip(node)
            trips[node].calls.append(call)
        return list(trips.values())

    def in_use(self) -> set[Node]:
        return set(self._owners.copy().values()) or {self.node_for(Call(ANY_SLOT, []))}

    def moved(self, slot: int, owner: Node) -> None:
        self._owners[slot] = owner
        self.has_slots = self.is_stale = True

    def calls_for(self, jobs: list[Job]) -> list[Call]:
        """A job whose keys lie in several slots becomes a job in each."""
        calls = []
        for slot, its_jobs in _by_slot(jobs).items() if self.has_slots else [(ANY_SLOT, jobs)]:
            for start in range(0, len(its_jobs), _MOST_JOBS_A_CALL):
                calls.append(Call(slot, its_jobs[start : start + _MOST_JOBS_A_CALL]))
        return calls

    def learn_slots(self) -> Steps[None]:
        """This only saves redirections and finds a promoted replica, so it may fail."""
        if time.monotonic() < self._learn_at:
            return
        self._learn_at = time.monotonic() + _LEARN_EVERY_S
        for (host, _), node in self._nodes.copy().items():
            try:
                ranges = yield from node.ask(_CLUSTER_SLOTS)
            except Failure:
                continue
            for first, last, (its_host, port, *_), *_ in ranges if type(ranges) is list else ():
                owner = self.node_at((its_host.decode() if its_host else host, port))
                self._owners.update(dict.fromkeys(range(first, last + 1), owner))
            self.is_stale = False
            return

    def follow_sentinel(self) -> None:
        """The old primary may take writes for some seconds after a failover. This blocks."""
        [node] = self._seeds
        with contextlib.suppress(*REFUSED):  # The primary that is known may still serve.
            kept, self._sentinel = self._sentinel, None
            primary, self._sentinel = self._dialer.find_primary(kept)
            if primary != node.address:
                node.address = primary
                node.drop_connections()


def _by_slot(jobs: list[Job]) -> dict[int, list[Job]]:
    by_slot: dict[int, list[Job]] = {}
    for job in jobs:
        parts: dict[int, list[Item]] = {}
        for item in job.items:
            slot = binascii.crc_hqx(binascii.hexlify(item.digest), 0) % _SLOTS
            parts.setdefault(slot, []).append(item)
        for slot, items in parts.items():
            by_slot.setdefault(slot, []).append(Job(job.operation, items))
    return by_slot
