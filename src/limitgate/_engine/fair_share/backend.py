"""A fair-share policy at work: its slots in shared memory, their lock, and the wait for one."""

import os
from collections.abc import Hashable
from typing import Any, Final

import msgspec

from limitgate._config.schema import Policy
from limitgate._core.charges import Charge, Verdict
from limitgate._core.native import monotonic, now_us
from limitgate._core.process import process
from limitgate._engine.fair_share.slots import SLOTS_BYTES, Slots
from limitgate._engine.fair_share.ticket import HOLDING, NEW, SHED, WAITING, Ticket
from limitgate._engine.sleeper import Sleeper
from limitgate._engine.steps import Steps
from limitgate._stores.shm import directory, locks, shared_file
from limitgate._stores.shm.layout import OUTCOMES
from limitgate._stores.shm.region import BODY_AT, Region

_DEFAULT_MAX_WAIT_S: Final = 1.0
_SLOTS_AT: Final = BODY_AT + 16  # After the secret.
_LOCK_TIMEOUT_S: Final = 0.25
_RETRY_US: Final = 1_000_000


class BackendStatus(msgspec.Struct):
    #: As given or found. Without one that is given, 0 while no overload is evident.
    limit: int
    in_flight: int
    queued: int
    #: The recent mean of how long admitted requests had waited, also in the server.
    queue_delay_seconds: float
    latency_seconds: float
    overloaded: bool
    outcomes: dict[str, int]

    def __str__(self) -> str:
        slots = f"{self.in_flight} of {self.limit}" if self.limit else self.in_flight
        state = "overloaded" if self.overloaded else "keeping up"
        return f"{state}: {slots} in flight, {self.queued} queued"


class Backend:
    """The memory of one policy, as one process has it mapped."""

    def __init__(self, identity: Hashable) -> None:
        """Processes with the same text as their `identity` share. Any other is private."""
        size = _SLOTS_AT + SLOTS_BYTES
        if isinstance(identity, str):
            # Rows are known by pid, so each container has a file of its own.
            name = f"fair share 1 {locks.mutex_identity()} {identity}"
            self.region: Region = shared_file.open_shared(name, size, _fill, lasting=False)
        else:
            self.region = Region.private(size)
            _fill(self.region, None)
        self._latch = self.region.lock.latch
        self.after_fork()
        process.track(self)

    def after_fork(self) -> None:
        self.slots = _slots_in(self.region)
        self.check_at = 0.0

    def lock(self) -> float:
        """Gives the time. Call it inside `try`, as a signal handler may raise at any moment."""
        status = self._latch.acquire()
        if status and not locks.wait_for(self.region.lock, status, _LOCK_TIMEOUT_S):
            self.region.wipe()  # Its holder has stopped, so all move on to new memory.
            self.check_at = 0
        return monotonic()

    def unlock(self) -> None:
        if not self.slots.woken:
            self._latch.release()
            return
        woken, self.slots.woken = self.slots.woken, []
        self._latch.release()
        for ticket in woken:
            ticket.wake()


class FairShare:
    """One version of a policy. Its backend outlasts a reload."""

    def __init__(self, policy: Policy, identity: Hashable) -> None:
        self._identity = identity
        self._limit: Any = policy.limit or 0
        self._max_wait_s = policy.max_wait or _DEFAULT_MAX_WAIT_S
        self._is_shadow = policy.mode == "shadow"
        self.backend = _backend_for(identity)

    def claim(self, charge: Charge) -> "Claim":
        if monotonic() > self.backend.check_at:
            self._check()
        claim = Claim(charge.key, charge.rule.limit, self._limit, self._max_wait_s, self._is_shadow)
        claim.backend, claim.charge = self.backend, charge
        return claim

    def status(self) -> BackendStatus:
        self._check()
        slots = self.backend.slots
        found = slots.sampler.controller()
        in_flight, queued, delay_s, *outcomes = slots.counts()
        is_limiting = found.is_overloaded and not self._is_shadow
        is_full = self._limit and queued
        return BackendStatus(
            limit=self._limit or (int(found.limit) if is_limiting else 0),
            in_flight=int(in_flight),
            queued=int(queued),
            queue_delay_seconds=delay_s,
            latency_seconds=found.latency_s,
            overloaded=bool(found.is_overloaded or is_full or slots.is_backlogged(monotonic())),
            outcomes=dict(zip(OUTCOMES, map(int, outcomes), strict=True)),
        )

    def _check(self) -> None:
        """Once a second: follow a file that was replaced, and tidy up in it."""
        if not self.backend.region.is_current():
            self.backend = _backend_for(self._identity)
        try:
            now = self.backend.lock()
            self.backend.check_at = now + 1
            self.backend.slots.join(os.getpid(), _is_running, now)
        finally:
            self.backend.unlock()


class Claim(Ticket):
    """A request's ticket, with the calls that it makes under its backend's lock."""

    backend: Backend
    #: Its rule's `limit` is the weight.
    charge: Charge

    def is_new(self) -> bool:
        return self.state == NEW

    def arrive(self, waited_s: float) -> bool:
        """Tells whether it holds a slot. If not, it must `wait`."""
        try:
            self.backend.slots.arrive(self, waited_s, self.backend.lock())
        finally:
            self.backend.unlock()
        return self.state == HOLDING

    def refusal(self) -> Verdict | None:
        if self.state != SHED:
            return None
        verdict = Verdict(self.charge.rule, now_us())
        verdict.refuse(_RETRY_US, 0, verdict.now_us + _RETRY_US)
        return verdict

    def wait(self, sleeper: Sleeper) -> Steps:
        """Until it holds a slot, or is shed."""
        self.wake = sleeper.wake
        while pause_s := self._step():
            yield from sleeper.sleep(pause_s)

    def _step(self) -> float:
        """Gives how long to sleep. The oldest waiter also looks out for other processes' slots."""
        slots = self.backend.slots
        try:
            now = self.backend.lock()
            if self.state == NEW:
                slots.enqueue(self, now)
            elif self.state == WAITING:
                slots.dispatch(now)
            left_s = self.arrived_at + self.max_wait_s - now
            if self.state == WAITING and left_s <= 0:
                slots.expire(self, now)
            if self.state != WAITING:
                return 0
            return min(left_s, slots.poll_s()) if slots.queue.oldest() is self else left_s
        finally:
            self.backend.unlock()

    def report(self, status: int, has_ended: bool) -> None:
        """The response has begun, unless `status` is 0. Only a given limit covers its body."""
        try:
            now = self.backend.lock()
            if status:
                self.backend.slots.answer(self, status >= 400, now)
            if has_ended or status == 101 or (status and (self.is_shadow or not self.limit)):
                self.backend.slots.end(self, now)
        finally:
            self.backend.unlock()


def _backend_for(identity: Hashable) -> Backend:
    key = Backend, identity, *directory.directories()
    return process.shared(key, lambda: Backend(identity), lambda each: each.region.is_current())


def _fill(region: Region, old: Region | None) -> None:
    region.memory[BODY_AT:_SLOTS_AT] = os.urandom(_SLOTS_AT - BODY_AT)
    _slots_in(region)  # It begins the first round, before any other process can.


def _slots_in(region: Region) -> Slots:
    return Slots(memoryview(region.memory)[_SLOTS_AT:], region.memory[BODY_AT:_SLOTS_AT])


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:  # A file is one user's, so another user's process has only inherited the pid.
        return False
    return True
