# cython: binding=False
"""What is behind a limiter: the plan in force, and the store that it counts in."""

import functools
import weakref
from collections.abc import Callable, Hashable
from typing import Any, NoReturn

from limitgate._config import needs
from limitgate._core.charges import Charge, Rule, strictest
from limitgate._core.decision import Decision
from limitgate._core.process import process
from limitgate._core.results import decision_of
from limitgate._engine import modes, reload_checks
from limitgate._engine.fair_share.backend import FairShare
from limitgate._engine.plan import Names, Plan
from limitgate._engine.reloading import PolicyFile
from limitgate._request.encoding import Key
from limitgate._stores import choice
from limitgate._stores.base import Store
from limitgate._stores.null import NullStore

Clock = Callable[[], float]
#: One key for every policy, or a dict by policy, which also selects them.
Keys = Key | dict[str, Any]


class _NoStore(Store):
    batcher = identity = None


class Engine:
    def __init__(
        self,
        plan: Plan,
        store_url: str | None,
        file: PolicyFile | None,
        clock: Clock | None,
        store: Store | None = None,
    ) -> None:
        if store_url is None:
            needs.check_without_store(plan.settings)
        self._plan = plan
        self.clock = clock
        self.file = file
        self._publication = file.publication if file else None
        #: Whether anything has asked for its plan.
        self.is_used = False
        self.is_closed = False
        #: What it is known by among equal engines, of which `factory` keeps the first.
        self.key: Hashable = None
        self.store_url = store_url
        path = file.path if file else None
        self._opened = store or choice.open_store(store_url, plan.settings, path, clock)
        self.store = self._store_for(plan)
        if store is None:
            self.store.resume([limit.rule for limit in plan.limits])
        self._open_shares(plan)
        if plan.mode != "enforce":
            modes.log_start(plan.mode)
        #: Those of the rate strings on the routes under this one's middleware.
        self.route_engines: weakref.WeakSet[Engine] = weakref.WeakSet()
        process.track(self)
        self._on_missing = functools.partial(_count_missing, weakref.ref(self))
        plan.clients.on_missing.append(self._on_missing)
        if plan.clients.tokens is not None:
            plan.clients.tokens.wait_for_keys()

    def plan(self) -> Plan:
        """The settings in force, which a reload may have just changed."""
        if self.is_closed:
            raise RuntimeError("this limiter is closed; make a new one")
        self.is_used = True
        if self._publication is not None and self._publication.may_differ_from(self._plan.version):
            self._catch_up()
        return self._plan

    def close(self) -> None:
        """Stores and files have no reference cycles, and free what they hold once dropped."""
        self.is_closed = True
        self._publication = self.file = None
        self.store = self._opened = _NoStore()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a limiter cannot be pickled or deep-copied; make another with its name")

    def _catch_up(self) -> None:
        assert self.file is not None
        earlier = self._plan
        version, settings = self.file.catch_up(earlier.version)
        if settings is not None or version != earlier.version:
            plan = Plan(settings or earlier.settings, "", version=version)
            plan.succeed(self._plan)
            self._open_shares(plan)
            plan.clients.on_missing.append(self._on_missing)
            if plan.mode != self._plan.mode:
                self.store = self._store_for(plan)
                modes.log_change(plan.mode)
            self._plan = plan
            self.store.configure(plan.settings)

    def _open_shares(self, plan: Plan) -> None:
        for limit in plan.shares if plan.mode != "off" else ():
            users = choice.host_users(self.store_url, self.file.path if self.file else None)
            identity = f"{users} {limit.rule.label}" if users else (id(self), limit.rule.label)
            limit.fair_share = FairShare(limit.policy, identity)

    def _store_for(self, plan: Plan) -> Store:
        return NullStore(self._opened) if plan.mode == "off" else self._opened

    def charges(
        self,
        key: object,
        names: Names,
        cost: object,
        tier: object,
        limit: object,
        anchor: object = None,
    ) -> list[Charge]:
        """What a call from code incurs."""
        return self.plan().select(names, key).charges(key, cost, tier, limit, anchor)

    def hit(
        self,
        key: object,
        names: Names,
        cost: object,
        tier: object,
        limit: object,
        anchor: object,
    ) -> Decision:
        charges = self.charges(key, names, cost, tier, limit, anchor)
        return decision_of(strictest(self.store.decide(charges)))

    def forbid_bodies(self, names: frozenset[str]) -> None:
        """For an adapter that reads no body, and applies these policies; "" stands for all."""
        reload_checks.check_bodies(self.plan().settings, names)
        if self.file is not None:
            self.file.forbid_bodies(names)

    def rules(self) -> list[Rule]:
        return [limit.rule for limit in self.plan().limits]

    def inheritance(self) -> dict[str, Any]:
        """What a route limit under this one's middleware takes over."""
        settings = self.plan().settings
        names = ("namespace", "capacity", "on_store_error", "store_timeout", "ipv6_prefix", "jwt")
        inherited = {name: getattr(settings, name) or None for name in names}
        return inherited | {"store": self.store_url, "clock": self.clock}


def _count_missing(reference: "weakref.ref[Engine]") -> None:
    """A strong reference from its plan would keep an engine's store open."""
    if (engine := reference()) is not None:
        engine._opened.stats.count("missing_values")
