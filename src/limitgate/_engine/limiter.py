"""The limiter: the calls that need no HTTP."""

import math
import os
import sys
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, Self, TypeVar, Unpack

from limitgate._config.durations import duration, microseconds
from limitgate._config.keywords import Duration, RateKeywords, SettingsKeywords
from limitgate._config.schema import Policy
from limitgate._core.charges import Verdict, strictest
from limitgate._core.decision import Decision
from limitgate._core.process import members
from limitgate._core.results import decision_of
from limitgate._engine import call_sites, serving
from limitgate._engine.engine import Engine, Keys
from limitgate._engine.factory import close, engine_on_file, set_up
from limitgate._engine.hold import Hold
from limitgate._engine.limits import Match
from limitgate._engine.metrics import prometheus_text
from limitgate._engine.pacing import paced
from limitgate._engine.plan import Names
from limitgate._engine.reservation import Reservation
from limitgate._engine.terms import Amounts, Anchors
from limitgate._engine.waiting import Waiter
from limitgate._stores.remote import BAN, DECIDE, PEEK, RESET, UNBAN, bans_of

Function = TypeVar("Function", bound=Callable[..., Any])


class Limiter:
    """Applies policies, or the rates in a string such as "10/second; 1000/day".

    The keyword arguments are a policy file's settings, and `clock`, which gives Unix seconds.
    With a rate string they may also be a policy's fields, such as `algorithm`.
    """

    _engine: Engine

    def __init__(
        self, policies: str | Policy | Iterable[Policy], **options: Unpack[RateKeywords]
    ) -> None:
        set_up(self, policies, dict(options), call_sites.site_of(sys._getframe(1)))

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **settings: Unpack[SettingsKeywords]) -> Self:
        """A limiter that follows a JSON or TOML file. Keyword arguments override its settings."""
        return cls._around(engine_on_file(os.fspath(path), dict(settings)))

    @classmethod
    def _around(cls, engine: Engine) -> Self:
        limiter = cls.__new__(cls)
        limiter._engine = engine
        return limiter

    def hit(
        self,
        key: Keys,
        policy: Names = None,
        cost: Amounts = None,
        tier: object = None,
        limit: Amounts = None,
        anchor: Anchors = None,
    ) -> Decision:
        """Charge every named policy, or none of them if one refuses. This never waits.

        Without `cost` or `limit`, each policy has its own. Both, and `key`, may be dicts by policy.
        """
        return self._engine.hit(key, policy, cost, tier, limit, anchor)

    def peek(
        self,
        key: Keys,
        policy: Names = None,
        cost: Amounts = None,
        tier: object = None,
        limit: Amounts = None,
        anchor: Anchors = None,
    ) -> Decision:
        """Whether `hit` would pass, and what is left. Charges nothing."""
        charges = self._engine.charges(key, policy, cost, tier, limit, anchor)
        return decision_of(strictest(self._engine.store.peek(charges)))

    def usage(
        self,
        key: Keys,
        policy: Names = None,
        tier: object = None,
        limit: Amounts = None,
        anchor: Anchors = None,
    ) -> dict[str, Decision]:
        """`peek` for each named policy, or for all. Charges nothing."""
        charges = self._every(key, policy).charges(key, None, tier, limit, anchor)
        return _by_policy(self._engine.store.peek(charges))

    def reset(self, key: Keys, policy: Names = None) -> None:
        """Forget a key's usage, and lift its ban. Without `policy`, under every policy."""
        self._engine.store.run(RESET, self._every(key, policy).counters(key))

    def ban(self, key: Keys, length: Duration, policy: Names = None) -> None:
        """Refuse a key for seconds or a time such as "1h", unless it is already banned for longer.

        Without `policy`, every policy does. `unban` lifts it.
        """
        charges = self._every(key, policy).counters(key)
        self._engine.store.run(BAN, bans_of(charges, microseconds(duration.read(length))))

    def unban(self, key: Keys, policy: Names = None) -> None:
        """Lift a key's ban, and keep what it has used. Without `policy`, under every policy."""
        self._engine.store.run(UNBAN, self._every(key, policy).counters(key))

    def acquire(
        self,
        key: Keys,
        policy: Names = None,
        cost: Amounts = None,
        tier: object = None,
        limit: Amounts = None,
        anchor: Anchors = None,
        *,
        timeout: Duration | None = None,
    ) -> Decision:
        """Sleep until `hit` would pass, and charge. If that is too far off, raise `RateLimited`.

        Without `timeout`, it waits for the policies' `max_wait`, or else for as long as it takes.
        """
        timeout = self._patience(key, policy, timeout)
        with self.reserve(key, policy, cost, tier, limit, anchor, timeout=timeout) as hold:
            return hold.decision

    def reserve(
        self,
        key: Keys,
        policy: Names = None,
        cost: Amounts = None,
        tier: object = None,
        limit: Amounts = None,
        anchor: Anchors = None,
        *,
        timeout: Duration | None = None,
        request: object = None,
    ) -> Hold:
        """Charge on entering a `with` or `async with` block, and correct the charge inside it.

        To enter waits for up to `timeout`, or the policies' `max_wait`. With a framework's
        `request`, the hold lasts until the response has ended, and gives that its headers.
        """
        engine, timeout_s = self._engine, None if timeout is None else _seconds(timeout)
        match = engine.plan().select(policy, key)
        charges = match.charges(key, cost, tier, limit, anchor)
        reservation = Reservation(engine.store, match, charges, cost)
        may_wait = match.waits or timeout is not None
        return Hold(
            reservation,
            Waiter(reservation, engine.clock, timeout_s, None) if may_wait else None,
            None if request is None else serving.raw_of(request),
        )

    def pace(
        self,
        key: Keys | Callable[..., Keys],
        policy: Names = None,
        cost: Amounts | Callable[..., Amounts] = None,
        tier: object = None,
        limit: Amounts | Callable[..., Amounts] = None,
        anchor: Anchors | Callable[..., Anchors] = None,
        *,
        timeout: Duration | None = None,
    ) -> Callable[[Function], Function]:
        """A decorator that acquires before each call, and holds any slot until the call ends.

        `key`, `cost`, `tier`, `limit` and `anchor` may each be a function of the call's arguments.
        """
        if not callable(key) or policy is not None:
            self._engine.plan().select(policy, key)
        timeout = None if timeout is None else _seconds(timeout)

        def hold_for(*args: Any, **kwargs: Any) -> Hold:
            given: tuple[Any, ...] = key, policy, cost, tier, limit, anchor
            terms = [term(*args, **kwargs) if callable(term) else term for term in given]
            return self.reserve(*terms, timeout=self._patience(terms[0], policy, timeout))

        return lambda function: paced(function, hold_for)

    def settle(self, request: object, cost: Amounts) -> None:
        """Replace what this limiter charged a request with its true cost, or a dict by policy.

        This may be called at any time, such as at the end of a stream, and blocks no event loop.
        """
        labels = {rule.label for rule in self._engine.rules()}
        serving.settle(request, self._engine, labels, cost)

    async def ahit(
        self,
        key: Keys,
        policy: Names = None,
        cost: Amounts = None,
        tier: object = None,
        limit: Amounts = None,
        anchor: Anchors = None,
    ) -> Decision:
        """`hit`, without blocking the event loop."""
        if (batcher := self._engine.store.batcher) is None:
            return self.hit(key, policy, cost, tier, limit, anchor)
        charges = self._engine.charges(key, policy, cost, tier, limit, anchor)
        verdicts = self._engine.store.recall(charges) or await batcher.start(DECIDE, charges)
        return decision_of(strictest(verdicts))

    async def apeek(
        self,
        key: Keys,
        policy: Names = None,
        cost: Amounts = None,
        tier: object = None,
        limit: Amounts = None,
        anchor: Anchors = None,
    ) -> Decision:
        """`peek`, without blocking the event loop."""
        charges = self._engine.charges(key, policy, cost, tier, limit, anchor)
        return decision_of(strictest(await self._engine.store.arun(PEEK, charges)))

    async def ausage(
        self,
        key: Keys,
        policy: Names = None,
        tier: object = None,
        limit: Amounts = None,
        anchor: Anchors = None,
    ) -> dict[str, Decision]:
        """`usage`, without blocking the event loop."""
        charges = self._every(key, policy).charges(key, None, tier, limit, anchor)
        return _by_policy(await self._engine.store.arun(PEEK, charges))

    async def areset(self, key: Keys, policy: Names = None) -> None:
        """`reset`, without blocking the event loop."""
        await self._engine.store.arun(RESET, self._every(key, policy).counters(key))

    async def aban(self, key: Keys, length: Duration, policy: Names = None) -> None:
        """`ban`, without blocking the event loop."""
        charges = self._every(key, policy).counters(key)
        await self._engine.store.arun(BAN, bans_of(charges, microseconds(duration.read(length))))

    async def aunban(self, key: Keys, policy: Names = None) -> None:
        """`unban`, without blocking the event loop."""
        await self._engine.store.arun(UNBAN, self._every(key, policy).counters(key))

    async def aacquire(
        self,
        key: Keys,
        policy: Names = None,
        cost: Amounts = None,
        tier: object = None,
        limit: Amounts = None,
        anchor: Anchors = None,
        *,
        timeout: Duration | None = None,
    ) -> Decision:
        """`acquire`, without blocking the event loop."""
        timeout = self._patience(key, policy, timeout)
        async with self.reserve(key, policy, cost, tier, limit, anchor, timeout=timeout) as hold:
            return hold.decision

    def reload(self) -> int:
        """Switch every running user of this limiter's file to its present text.

        Gives the new version. If the file is invalid, raises `PolicyError` and changes nothing.
        """
        if self._engine.file is None:
            self._engine.plan()  # It says so if the limiter is closed.
            raise TypeError("only a limiter made by Limiter.from_file can be reloaded")
        return self._engine.file.reload()

    def metrics(self) -> str:
        """Prometheus text, summed over the workers, with the route limits under this limiter."""
        return prometheus_text([self._engine, *members(self._engine.route_engines)])

    def close(self) -> None:
        """Free the table, connections and threads that no other limiter or open hold is using.

        Shared counts stay. Any later call or request raises `RuntimeError`.
        """
        close(self._engine)

    def _every(self, key: Keys, policy: Names) -> Match:
        """The named policies, or all."""
        plan, is_named = self._engine.plan(), policy is not None or isinstance(key, dict)
        return plan.select(policy, key) if is_named else Match(plan.limits)

    def _patience(self, key: Keys, policy: Names, timeout: Duration | None) -> Duration:
        return self._engine.plan().select(policy, key).patience_s if timeout is None else timeout

    def __repr__(self) -> str:
        return f"<Limiter {[limit.rule.name for limit in self._engine._plan.limits]}>"


def _by_policy(verdicts: list[Verdict]) -> dict[str, Decision]:
    return {verdict.rule.name: decision_of(verdict) for verdict in verdicts}


def _seconds(timeout: Duration) -> float:
    """What is left of a caller's own deadline may be nothing, or less."""
    if isinstance(timeout, timedelta):
        timeout = timeout.total_seconds()
    is_number = isinstance(timeout, int | float) and not math.isnan(timeout)
    return max(0, float(timeout)) if is_number else duration.read(timeout)
