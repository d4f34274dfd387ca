"""The real controller, queue and slots before a simulated backend, on a simulated clock."""

import heapq
import itertools
import random
from collections import deque
from dataclasses import dataclass

from limitgate._engine.fair_share.slots import SLOTS_BYTES, Slots
from limitgate._engine.fair_share.ticket import HOLDING, NEW, SHED, WAITING, Ticket

NETWORK_S = 0.0005
REFUSAL_S = 0.0002
DEADLINE_S = 1.0


@dataclass
class Request:
    client: str
    at: float
    ticket: Ticket
    slots: Slots
    cost: float
    latency_s: float = float("inf")
    jitter_s: float = 0


def constant(seconds):
    return lambda now, rng: seconds


def exponential(mean_s):
    return lambda now, rng: rng.expovariate(1 / mean_s)


def mixed(mean_s):
    """A tenth of the requests cost 30 times the rest."""
    return lambda now, rng: mean_s / 3.9 * (30 if rng.random() < 0.1 else 1)


class Simulation:
    """A backend serves `size` requests at once, and the rest in the order of arrival.

    The workers stand before it, as the gate's do. With `is_inside` they are the backend's own sync
    workers, which see a request only when they are free to serve it.
    """

    def __init__(self, size, service_s, *, workers=1, is_inside=False, seed=1, **policy):
        self.now, self.requests, self.most_in_backend = 0.0, [], 0
        self._rng, self._events, self._order = random.Random(seed), [], itertools.count()
        self._free, self._backlog, self._in_backend = size, deque(), 0
        self._service_s, self._is_inside = service_s, is_inside
        self._policy = {"limit": 0, "max_wait_s": 1.0, "is_shadow": False} | policy
        memory = memoryview(bytearray(SLOTS_BYTES))
        self.workers = [Slots(memory, b"secret") for _ in range(workers)]
        for pid, slots in enumerate(self.workers, 1):
            slots.join(pid, bool, 0)
            self._poll(slots)

    def client(self, name, rate, *, keys=1, weight=1, cost=1, worker=None):
        """Poisson arrivals. `rate` may be a function of the time. A `cost` of 0 skips the queue."""

        def send():
            key = f"{name} {self._rng.randrange(keys)}".encode()
            slots = self._rng.choice(self.workers) if worker is None else self.workers[worker]
            request = Request(name, self.now, Ticket(key, weight, **self._policy), slots, cost)
            self.requests.append(request)
            (self._reach_backend if self._is_inside else self._arrive)(request)
            plan()

        def plan():
            self._after(self._rng.expovariate(rate(self.now) if callable(rate) else rate), send)

        plan()
        return self

    def burst(self, name, at, count):
        """Requests that come together, and reach the backend in another order."""
        for _ in range(count):
            ticket = Ticket(name.encode(), 1, **self._policy)
            request = Request(name, at, ticket, self._rng.choice(self.workers), 1, jitter_s=0.05)
            self.requests.append(request)
            self._after(at, self._arrive, request)
        return self

    def run(self, seconds):
        """It runs a little longer, so that the last requests get their answers."""
        while self.now < seconds + 2 * DEADLINE_S:
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
        self._end = seconds
        return self

    def sent(self, client=None, start=0, end=None):
        end = end or self._end
        return [e for e in self.requests if start <= e.at < end and client in (None, e.client)]

    def goodput(self, client=None, start=0, end=None, deadline_s=DEADLINE_S):
        """Successes in time, each second."""
        served = sum(each.latency_s <= deadline_s for each in self.sent(client, start, end))
        return served / ((end or self._end) - start)

    def served(self, client=None, start=0, end=None):
        sent = self.sent(client, start, end)
        return sum(each.latency_s <= DEADLINE_S for each in sent) / len(sent)

    def refused(self, client=None, start=0):
        return sum(each.ticket.state == SHED for each in self.sent(client, start))

    def p99_s(self, client=None, start=0, end=None):
        latencies = sorted(each.latency_s for each in self.sent(client, start, end))
        return latencies[len(latencies) * 99 // 100]

    def _after(self, delay_s, action, *arguments):
        heapq.heappush(self._events, (self.now + delay_s, next(self._order), action, arguments))

    def _arrive(self, request):
        ticket, slots = request.ticket, request.slots
        ticket.wake = lambda: self._pass(request)
        slots.arrive(ticket, self.now - request.at, self.now)
        if ticket.state == NEW:
            slots.enqueue(ticket, self.now)
            self._after(ticket.arrived_at + ticket.max_wait_s - self.now, self._expire, request)
            self._wake(slots)
        else:
            self._pass(request)

    def _pass(self, request):
        if request.ticket.state == WAITING:
            return
        request.ticket.wake = bool
        if request.ticket.state == HOLDING:
            self._in_backend += 1
            self.most_in_backend = max(self.most_in_backend, self._in_backend)
            delay_s = NETWORK_S + (request.jitter_s and self._rng.uniform(0, request.jitter_s))
            self._after(delay_s, self._serve if self._is_inside else self._reach_backend, request)
        elif self._is_inside:
            self._after(REFUSAL_S, self._next)

    def _expire(self, request):
        if request.ticket.state == WAITING:
            request.slots.expire(request.ticket, self.now)
            self._wake(request.slots)

    def _poll(self, slots):
        slots.dispatch(self.now)
        self._wake(slots)
        self._after(slots.poll_s(), self._poll, slots)

    def _wake(self, slots):
        while slots.woken:
            slots.woken.pop().wake()

    def _reach_backend(self, request):
        if not request.cost:
            self._after(0.001, self._answer, request)
        elif self._free:
            self._free -= 1
            (self._arrive if self._is_inside else self._serve)(request)
        else:
            self._backlog.append(request)

    def _serve(self, request):
        service_s = self._service_s(self.now, self._rng) * request.cost
        self._after(service_s, self._next)
        self._after(service_s + NETWORK_S * (not self._is_inside), self._answer, request)

    def _next(self):
        self._free += 1
        if self._backlog:
            self._reach_backend(self._backlog.popleft())

    def _answer(self, request):
        self._in_backend -= 1
        request.latency_s = self.now - request.at
        request.slots.answer(request.ticket, False, self.now)
        request.slots.end(request.ticket, self.now)
        self._wake(request.slots)
