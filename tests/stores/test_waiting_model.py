"""Generated callers in several processes, in virtual time, against a model of each policy."""

import collections
import itertools
import math
import random
from dataclasses import dataclass
from fractions import Fraction

import pytest

from limitgate import Limiter, Policy
from limitgate._engine.queues import queues
from limitgate._engine.sleeper import Sleeper
from limitgate._replay.virtual_time import VirtualTime

STORES = ["shm", pytest.param("redis", marks=pytest.mark.slow)]
pytestmark = pytest.mark.parametrize("store", STORES, indirect=True)

S = 1_000_000
START = 1_800_000_000 * S
ALGORITHMS = ["fixed-window", "sliding-window", "token-bucket", "leaky-bucket", "concurrency"]


class Model:
    """One counter, as DESIGN.md defines it."""

    def __init__(self, policy):
        self.algorithm, self.limit = policy.algorithm, policy.limit
        self.window = round(policy.window * S)
        self.size = 1 if self.algorithm == "leaky-bucket" else self.limit
        self.since, self.spent, self.by_window = 0, 0, collections.Counter()

    def used(self, now):
        if self.algorithm == "fixed-window":
            return self.spent if now < self.since + self.window else 0
        if self.algorithm == "sliding-window":
            index, elapsed = divmod(now, self.window)
            faded = self.by_window[index - 1] * (1 - Fraction(elapsed, self.window))
            return faded + self.by_window[index]
        if self.algorithm == "concurrency":
            return self.spent
        return max(0, self.spent - Fraction((now - self.since) * self.limit, self.window))

    def has_room(self, now, cost):
        return self.used(now) + min(cost, self.size) <= self.size

    def add(self, now, cost):
        used = self.used(now)
        if self.algorithm != "fixed-window" or not used:
            self.since = now
        self.spent = used + cost
        self.by_window[now // self.window] += cost


@dataclass(eq=False)
class Call:
    process: int
    keys: dict
    costs: dict
    arrived: float
    passed: float | None = None

    def needs(self):
        return [((name, key), self.costs.get(name, 1)) for name, key in self.keys.items()]


class World:
    """Processes that share a store. Every call that passes is checked against the model."""

    def __init__(self, policies, store, processes=1, lags_s=()):
        self.time, self.calls, self.waiting, self._running = VirtualTime(), [], set(), []
        self.time.now_us = START
        self.policies = {policy.name: policy for policy in policies}
        self.models = {}
        self.lags_s = collections.defaultdict(int, enumerate(lags_s))
        self.limiters = [
            Limiter(policies, **store, clock=lambda: self.time.now_s()) for _ in range(processes)
        ]
        for limiter in self.limiters:
            limiter._engine.store.identity = object()  # So that each has its own queues.

    @property
    def now(self):
        return (self.time.now_us - START) / S

    def model(self, counter):
        return self.models.setdefault(counter, Model(self.policies[counter[0]]))

    def start(self, steps, at=0):
        def later():
            yield from Sleeper().sleep(at)
            yield from steps

        self._running.append(task := later())
        self.time.run(task)
        return task

    def call(self, keys, costs=None, process=0, timeout=math.inf, gives_up=None, holds=0.01):
        self.calls.append(call := Call(process, keys, costs or {}, self.now))
        hold = self.limiters[process].reserve(keys, cost=costs, timeout=timeout)
        self.waiting.add(call)
        steps = hold._decide() or (wait for wait in ())
        try:
            for wait in steps:
                if isinstance(wait, Sleeper):
                    left = math.inf if gives_up is None else call.arrived + gives_up - self.now
                    wait.seconds = min(wait.seconds + self.lags_s[process], left)
                yield wait
                if gives_up is not None and self.now >= call.arrived + gives_up - 1e-6:
                    return
        finally:
            steps.close()
            self.waiting.remove(call)
        if hold._reservation.verdict.refuses():
            return
        call.passed = self.now
        assert call.passed - call.arrived <= 1.05 * timeout + self.lags_s[process] + 1e-6
        for counter, cost in call.needs():
            assert self.model(counter).has_room(self.time.now_us, cost), (counter, call)
            self.model(counter).add(self.time.now_us, cost)
        slots = [need for need in call.needs() if self.model(need[0]).algorithm == "concurrency"]
        if slots:
            yield from Sleeper().sleep(holds)
            hold.__exit__(None, None, None)
            for counter, cost in slots:
                self.model(counter).spent -= cost

    def loop(self, *arguments, **options):
        while True:
            yield from self.call(*arguments, **options)

    def run(self, seconds):
        self.time.advance_to(START + round(seconds * S))

    def end(self):
        for task in self._running:
            task.close()
        assert not queues.entries and not queues._backlogs

    def passes(self, **fields):
        chosen = (c for c in self.calls if all(getattr(c, n) == v for n, v in fields.items()))
        return [call.passed for call in chosen if call.passed is not None]

    def held_for_nothing(self):
        """The waiters that could pass, and use no counter which another waiter is short of."""
        short = {
            counter
            for call in self.waiting
            for counter, cost in call.needs()
            if not self.model(counter).has_room(self.time.now_us, cost)
        }
        return {call for call in self.waiting if short.isdisjoint(dict(call.needs()))}


@pytest.fixture
def world(store):
    made = []
    random.seed(1)

    def make(policies, *arguments, **options):
        made.append(World(policies, store, *arguments, **options))
        return made[-1]

    yield make
    for each in made:
        each.end()


def policy(name, limit, algorithm, window=1):
    window = "1h" if algorithm == "concurrency" else window
    return Policy(name, limit, window, algorithm=algorithm, key="manual")


def check_generated(world, seed):
    chance = random.Random(seed)
    policies = [
        policy(name, chance.randint(2, 12), chance.choice(ALGORITHMS), chance.choice([0.3, 1, 2]))
        for name in "abc"[: chance.randint(1, 3)]
    ]
    key_counts = {each.name: chance.choice([1, 1, 3, 8]) for each in policies}
    w = world(policies, processes := chance.choice([1, 1, 2, 3]))
    for _ in range(40):
        chosen = chance.sample(policies, chance.randint(1, len(policies)))
        keys = {each.name: chance.randrange(key_counts[each.name]) for each in chosen}
        costs = {each.name: chance.choice([1, 1, 1, 2, each.limit]) for each in chosen}
        ending = chance.choice([{}, {}, {"timeout": 1.5}, {"gives_up": chance.uniform(0.01, 2)}])
        call = w.call(keys, costs, chance.randrange(processes), holds=chance.random() / 4, **ending)
        w.start(call, at=chance.uniform(0, 3))
    idle_since = {}
    for step in itertools.count(1):
        w.run(step / 20)
        idle_since = {call: idle_since.get(call, w.now) for call in w.held_for_nothing()}
        # Another process learns within a second that a claim's waiter has left.
        allowed_s = 0.01 if processes == 1 else 1.1
        assert all(w.now - since <= allowed_s for since in idle_since.values()), (seed, idle_since)
        assert w.now < 200, (seed, w.waiting)
        if w.now > 4 and not w.waiting:
            break
    assert w.passes()
    w.end()


@pytest.mark.parametrize("seed", range(12))
def test_no_policy_is_exceeded_and_nobody_waits_for_nothing(world, seed):
    check_generated(world, seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12, 100))
def test_the_same_for_more_seeds(world, seed):
    check_generated(world, seed)


@pytest.mark.parametrize("algorithm", ["leaky-bucket", "fixed-window"])
def test_requests_and_tokens_together(world, algorithm):
    w = world([policy("requests", 10, algorithm), policy("tokens", 1000, "token-bucket")])
    for tokens in [1000] * 5 + [1] * 35:
        w.start(w.call({"requests": "k", "tokens": "k"}, {"tokens": tokens}))
    w.run(9)
    assert w.passes()[:5] == [0, 1, 2, 3, 4]
    assert w.passes() == sorted(w.passes()) and len(w.passes()) == 40


def test_chats_that_their_own_limit_holds_back_delay_no_others(world):
    w = world([policy("all", 10, "leaky-bucket"), policy("chat", 1, "leaky-bucket")])
    for chat in [*sorted([*range(5)] * 3), *range(5, 20)]:
        w.start(w.call({"all": "k", "chat": chat}))
    w.run(4)
    assert sorted(w.passes()) == [n / 10 for n in range(30)]
    assert w.passes()[15:20] == [0.5, 0.6, 0.7, 0.8, 0.9]


def test_a_flood_on_one_key_takes_no_places_from_the_others(world):
    w = world([policy("all", 10, "leaky-bucket"), policy("chat", 1, "leaky-bucket")])
    for chat in [*range(1, 6), *[0] * 100, *range(6, 16)]:
        w.start(w.call({"all": "k", "chat": chat}, timeout=2))
    w.run(0.001)
    assert len(w.waiting) <= 18
    w.run(3)
    assert all(call.passed is not None for call in w.calls if call.keys["chat"])


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("processes", [1, 3])
@pytest.mark.parametrize("gives_up", [None, 0.45])
def test_the_rate_is_used_and_no_process_starves(world, algorithm, processes, gives_up):
    """Later processes wake later, and so lose every race."""
    limit = 1 if algorithm == "concurrency" else 10
    w = world([policy("p", limit, algorithm)], processes, lags_s=[0, 0.0005, 0.001])
    for caller in range(12):
        loop = w.loop({"p": "k"}, None, caller % processes, gives_up=gives_up, holds=0.1)
        w.start(loop, at=caller / 97)
    w.run(12)
    possible = 90 if algorithm == "sliding-window" else 100  # Its estimate keeps one back.
    assert len([each for each in w.passes() if 2 <= each < 12]) >= 0.95 * possible
    assert min(len(w.passes(process=n)) for n in range(processes)) >= 10


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("process", [0, 1])
def test_a_costly_call_does_not_starve(world, algorithm, process):
    w = world([policy("p", 10, algorithm)], 2, lags_s=[0, 0.001])
    for caller in range(12):
        w.start(w.loop({"p": "k"}, holds=0.3), at=caller / 37)
    w.start(w.call({"p": "k"}, {"p": 10}, process), at=1.5)
    w.run(7)
    assert w.passes(costs={"p": 10})


@pytest.mark.parametrize("process", [0, 1])
def test_nor_does_one_that_needs_two_busy_counters(world, process):
    w = world([policy("a", 10, "leaky-bucket"), policy("b", 10, "leaky-bucket")], 2)
    for name, at in ("a", 0), ("b", 0.03):
        w.start(w.loop({name: "k"}), at)
        w.start(w.loop({name: "k"}), at)
    w.start(w.call(both := {"a": "k", "b": "k"}, None, process), at=0.55)
    w.run(2)
    assert w.passes(keys=both)


def test_a_costly_call_that_waits_for_its_own_slot_holds_up_nobody(world):
    w = world([policy("all", 10, "token-bucket", 5), policy("own", 1, "concurrency")], 2)
    w.start(w.call({"all": "k", "own": "a"}, holds=60))
    w.start(w.loop({"all": "k"}, None, 1))
    w.start(w.call({"all": "k", "own": "a"}, {"all": 10}), at=1)
    w.run(30)
    assert len(w.passes(process=1)) >= 0.95 * 70 and not w.passes(costs={"all": 10})


def test_waiters_that_leave_cost_nothing(world):
    w = world([policy("p", 2, "leaky-bucket")])
    for _ in range(200):
        w.start(w.call({"p": "k"}, gives_up=0.1))
    w.start(w.call({"p": "k"}), at=0.2)
    w.run(1)
    assert w.passes() == [0, 0.5]


def test_callers_that_loop_on_one_slot_take_turns(world):
    w = world([policy("p", 1, "concurrency")])
    for caller in range(3):
        w.start(w.loop({"p": "k"}, {"p": 1} if caller else {}, timeout=1))
    w.run(0.895)
    assert (len(w.passes()), len(w.passes(costs={}))) == (90, 30)
