"""Seeded runs of the ledger, against a real Redis and a network that the test controls.

A worker is the generator that takes one call through the ledger. It pauses before each call reaches
Redis, and before each reply comes back, and there other workers run, or it ends for good.
"""

import random
from collections import Counter

import pytest

from limitgate._config.schema import Settings
from limitgate._config.store_urls import RedisUrl
from limitgate._core.algorithms import ALGORITHMS, TwoWindows
from limitgate._core.charges import Charge, Correction, Rule
from limitgate._stores import remote
from limitgate._stores.blocking import run_blocking
from limitgate._stores.redis.client import RedisClient
from limitgate._stores.redis.dialer import Dialer
from limitgate._stores.redis.script import digest
from limitgate._stores.redis_store import RedisStore
from limitgate._stores.remote import BAN, DECIDE, PAY, SETTLE, Failure, Item, Job
from limitgate._stores.shm import copies
from limitgate._stores.shm.store import LocalStore

LIMIT, DECADE_US = 6, 3650 * 86_400 * 10**6
# Nothing expires or refills during a run.
RULES = [
    Rule(name, f"\n\n{name}\n{name}", algorithm, LIMIT, LIMIT, DECADE_US)
    for name, algorithm in ALGORITHMS.items()
    if name != "leaky-bucket"
]


class Network:
    needs_watching = False

    def __init__(self, world, client):
        self.world, self.client, self.is_down = world, client, False

    def perform(self, jobs):
        world, fate = self.world, remote.NOT_RUN
        if not jobs:
            return
        yield jobs[0].operation
        may_lose = jobs[0].operation in world.losable
        if may_lose and not self.is_down and world.random.random() < 0.15:
            fate = remote.MAYBE_RAN
            if world.random.random() < 0.5:
                twins = [
                    Job(j.operation, [Item(e.charge, e.digest) for e in j.items]) for j in jobs
                ]
                run_blocking(self.client.perform(twins))
        elif not self.is_down:
            fate = remote.RAN
            run_blocking(self.client.perform(jobs))
        for item in (item for job in jobs for item in job.items if fate != remote.RAN):
            item.fate, item.failure = fate, Failure("The network is down.")
        yield jobs[0].operation


class Host:
    def __init__(self, world, client, capacity):
        self.network = Network(world, client)
        self.copies = LocalStore(None, capacity, 10, world.clock, copies.NOTE_WORDS)
        tallies = LocalStore(None, 1, 10, world.clock)
        self.store = RedisStore(self.network, Settings([]), self.copies, tallies)
        self.store._watcher.wake = lambda **_: None
        self.store.resume(RULES)
        #: By policy and key: what was admitted, and has not begun to be refunded.
        self.spent = Counter()
        self.holds, self.banned, self.evicted = [], set(), set()

    def call(self, operation, charge):
        job = Job(operation, [Item(charge, digest(charge.key))])
        yield from self.store.pipeline.perform([job])
        return job.verdicts[0]

    def decide(self, charge):
        verdict = yield from self.call(DECIDE, charge)
        if verdict.allowed:
            self.spent[charge.rule, charge.key] += charge.cost
            self.holds.append(Correction(charge.rule, charge.key, -charge.cost, verdict))

    def refund(self, correction):
        self.spent[correction.rule, correction.key] += correction.cost
        yield from self.call(SETTLE, correction)

    def ban(self, charge):
        yield from self.call(BAN, charge)
        self.banned.add((charge.rule, charge.key))

    def pay(self):
        for payments in self.store._fallback.all_payments():
            yield from self.network.perform(payments)
            self.store._fallback.take_receipts(payments)

    def copy_of(self, rule, key):
        return copies.load(self.copies.table, rule, digest(key), self.copies.now_us())


class World:
    def __init__(self, server, seed, hosts, losable, capacity=1000):
        """In operations that are `losable`, replies get lost and workers end."""
        server.do("FLUSHALL")
        self.random, self.losable, self.now_us = random.Random(seed), losable, 18 * 10**14
        client = RedisClient(Dialer(RedisUrl.read(server.url), 10), self.clock)
        self.hosts = [Host(self, client, capacity) for _ in range(hosts)]
        self.observer = Host(self, client, 1000).store
        self.rule, self.workers = RULES[seed % len(RULES)], []

    def clock(self):
        self.now_us += 1
        return self.now_us * 1000

    def step(self, keys):
        host, draw = self.random.choice(self.hosts), self.random.random()
        if draw < 0.04:
            host.network.is_down = not host.network.is_down
        elif draw < 0.24:
            charge = Charge(self.rule, self.random.choice(keys), self.random.choice((1, 1, 2)))
            self.workers.append(host.decide(charge))
        elif draw < 0.3 and host.holds:
            self.workers.append(host.refund(host.holds.pop(self.random.randrange(len(host.holds)))))
        elif draw < 0.33:
            self.workers.append(host.pay())
        elif self.workers:
            worker = self.workers.pop(self.random.randrange(len(self.workers)))
            if (operation := next(worker, None)) is None:
                return
            may_end = operation in self.losable and (
                worker.__name__ == "pay" or DECIDE in self.losable
            )
            if not may_end or self.random.random() > 0.03:
                self.workers.append(worker)

    def recover(self):
        """Gives what Redis then shows for a key."""
        self.losable = ()
        for host in self.hosts:
            host.network.is_down = False
        for worker in [*self.workers, *(host.pay() for host in self.hosts * 2)]:
            list(worker)
        assert not any(host.store._fallback.has_debts() for host in self.hosts)
        return self.peek

    def peek(self, key):
        job = Job(remote.PEEK, [Item(Charge(self.rule, key, 0), digest(key))])
        list(self.observer.pipeline.perform([job]))
        return job.verdicts[0]


KEYS = [b"a", b"b", b"c"]
EVERYTHING = (DECIDE, SETTLE, PAY, BAN)


def seeds(quick):
    return [range(quick), pytest.param(range(quick, 12 * quick), marks=pytest.mark.slow)]


@pytest.mark.parametrize("seeds", seeds(20))
def test_one_host_never_admits_more_than_the_limit_and_redis_misses_nothing(shared_redis, seeds):
    for seed in seeds:
        world = World(shared_redis, seed, 1, EVERYTHING)
        [host] = world.hosts
        for _ in range(300):
            world.step(KEYS)
            assert max(host.spent.values(), default=0) <= LIMIT, seed
        peek = world.recover()
        for key in KEYS:
            assert host.spent[world.rule, key] <= LIMIT, seed
            if not world.rule.algorithm.holds_slot:  # In doubt, a slot is freed.
                assert peek(key).count >= host.spent[world.rule, key], seed


@pytest.mark.parametrize("seeds", seeds(12))
def test_payments_are_exact_however_many_are_lost_or_cut_off(shared_redis, seeds):
    for seed in seeds:
        world = World(shared_redis, seed, 3, (PAY,))
        for _ in range(300):
            world.step(KEYS)
        peek = world.recover()
        for key in KEYS:
            excess = peek(key).count - sum(host.spent[world.rule, key] for host in world.hosts)
            # The others drop a refund if Redis and the host opened different windows, or refilled.
            assert excess == 0 if isinstance(world.rule.algorithm, TwoWindows) else excess >= 0, (
                seed
            )


@pytest.mark.parametrize("seeds", seeds(4))
def test_a_full_table_drops_no_ban_while_a_light_counter_remains(shared_redis, seeds):
    for seed in seeds:
        world = World(shared_redis, seed, 1, EVERYTHING, capacity=32)
        [host] = world.hosts
        for step in range(600):
            world.step([*KEYS, *(b"flood %d %d" % (step, each) for each in range(9))])
            if step % 20 == 0:
                world.workers.append(host.ban(Charge(world.rule, b"%d" % step, DECADE_US)))
            for key in KEYS:
                if host.spent[world.rule, key] and not host.copy_of(world.rule, key).until:
                    host.evicted.add(key)
                assert key in host.evicted or host.spent[world.rule, key] <= LIMIT, seed
            assert all(host.copy_of(*each).ban.is_imposed for each in host.banned), seed
        peek = world.recover()
        assert host.banned and not any(peek(key).allowed for _, key in host.banned), seed
        assert host.store.stats.totals()["evictions"]
