"""What one request was charged in one store, and how that is corrected afterwards."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from limitgate._core import algorithms, loops
from limitgate._core.charges import Charge, Correction, Verdict, strictest
from limitgate._engine.limits import Match, checked_cost
from limitgate._engine.queues import queues
from limitgate._engine.steps import Steps, call
from limitgate._stores.base import Store
from limitgate._stores.remote import DECIDE, SETTLE

if TYPE_CHECKING:
    from limitgate._stores.base import Later


class Reservation:
    """Each charge is corrected at most once, and only if it was made.

    A correction does no I/O: it changes the figures here at once, and waits in `unsettled`.
    """

    #: One for each charge, once the store has decided.
    verdicts: list[Verdict]
    #: The strictest of them.
    verdict: Verdict
    #: For an adapter: how the figures are put in headers.
    wording: Any

    def __init__(self, store: Store, match: Match, charges: list[Charge], estimate: object) -> None:
        self.store = store
        self.match = match
        self.charges = charges
        #: The cost that code gave in place of the policies', if any.
        self._estimate = estimate
        self.is_decided = False
        #: Whether it is refunded if its caller leaves while the store is deciding.
        self.is_shielded = match.holds_slots
        self.unsettled: list[Correction] | None = None
        #: Those of the charges that have been corrected, by index.
        self.true_costs: dict[int, int] | None = None

    def decide(self) -> Steps | None:
        """Have the store decide. Gives the steps that do so, if they must cross a network."""
        if self.store.batcher is None:
            self.take(self.store.decide(self.charges))
        elif (verdicts := self.store.recall(self.charges)) is not None:
            self.take(verdicts)
        else:
            return self._decide_remotely()
        return None

    def _decide_remotely(self) -> Steps:
        if_abandoned = self._abandon if self.is_shielded else None
        self.take((yield from call(self.store, DECIDE, self.charges, if_abandoned)))

    def take(self, verdicts: list[Verdict]) -> None:
        self.is_decided = True
        self.verdicts = verdicts
        self.verdict = strictest(verdicts)

    def withdraw(self) -> None:
        """Refund an admitted request, so as to ask for another decision on it later."""
        self.refund()
        self.send()
        self.is_decided, self.true_costs = False, None
        for charge in self.charges:
            charge.rule = charge.rule.resized(charge.rule.limit, charge.rule.size)
            charge.rule.is_repeated = True

    def _abandon(self, later: "Later") -> None:
        if not later.cancelled() and later.exception() is None:
            self.take(later.result())
            self.refund()
            self.start_settling()

    def correct(self, index: int, true_cost: int) -> None:
        charge, charged = self.charges[index], self.verdicts[index]
        if self.verdict.refuses() or not charged.allowed or index in (self.true_costs or ()):
            return
        self.true_costs = self.true_costs or {}
        self.true_costs[index] = true_cost
        if change := true_cost - charge.cost:
            self.unsettled = self.unsettled or []
            self.unsettled.append(Correction(charge.rule, charge.key, change, charged))
            self.verdicts[index] = corrected = charged.counter()
            algorithms.settle(corrected, change, charged)
            self.verdict = strictest(self.verdicts)

    def spend(self, true_costs: object, labels: set[str] | None = None) -> None:
        """Correct the charges, or those with these labels, by one cost or a dict by policy.

        Slots stay, and so does a charge that the dict leaves out.
        """
        costs, true_costs = {}, self.match.read(_aimed(true_costs, self._estimate))
        for index, limit in enumerate(self.match.limits):
            cost = limit.share(true_costs)
            if cost is not None or true_costs is None:
                costs[index] = checked_cost(cost)
        for index, cost in costs.items():
            rule = self.charges[index].rule
            if not rule.algorithm.holds_slot and (labels is None or rule.label in labels):
                self.correct(index, cost)

    def release(self) -> None:
        for index, charge in enumerate(self.charges):
            if charge.rule.algorithm.holds_slot:
                self.correct(index, 0)

    def refund(self) -> None:
        for index in range(len(self.charges)):
            self.correct(index, 0)

    def settle(self) -> None:
        """Send the corrections to the store, and wait for it."""
        if self.unsettled is not None:
            corrections, self.unsettled = self.unsettled, None
            self.store.settle(corrections)
            if queues.entries:
                queues.note_refunds(self.store.identity, corrections)

    def send(self) -> "Later | None":
        """Send the corrections from wherever this is, and block no event loop."""
        if loops.is_running():
            return self.start_settling()
        self.settle()
        return None

    def start_settling(self) -> "Later | None":
        """Send the corrections without blocking. Gives what to wait for, if anything."""
        if self.store.batcher is None or self.unsettled is None:
            self.settle()
            return None
        corrections, self.unsettled = self.unsettled, None
        later = self.store.batcher.start(SETTLE, corrections)
        if queues.entries:
            later.add_done_callback(partial(queues.note_refunds, self.store.identity, corrections))
        return later


def _aimed(cost: object, estimate: object) -> object:
    """After an estimate by policy, one number is for the policies that the estimate named."""
    if estimate is None or type(estimate) is int or not isinstance(estimate, Mapping):
        return cost
    if cost is None or isinstance(cost, Mapping):
        return cost
    return {name: cost for name in estimate if estimate[name] is not None} or cost
