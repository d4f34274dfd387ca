"""What stands in front of a store while its limits are off."""

import time

from limitgate._config.schema import Settings
from limitgate._core.charges import Charge, Correction, Rule, Verdict
from limitgate._stores.base import Stats, Store


class IdleStore(Store):
    """Finds every counter empty and keeps nothing, so that no request waits for the store."""

    def __init__(self, store: Store) -> None:
        self.batcher = None
        self.place = store.place
        self._store = store

    @property
    def stats(self) -> Stats:
        return self._store.stats

    def decide(self, charges: list[Charge]) -> list[Verdict]:
        verdicts = [Verdict(charge.rule, time.time_ns() // 1000) for charge in charges]
        for verdict in verdicts:
            verdict.admit(verdict.rule.size, verdict.now_us)
        return verdicts

    def peek(self, charges: list[Charge]) -> list[Verdict]:
        return self.decide(charges)

    def settle(self, corrections: list[Correction]) -> list[Verdict]:
        return []

    def reset(self, charges: list[Charge]) -> list[Verdict]:
        return self._store.reset(charges)

    def ban(self, charges: list[Charge], length_us: int) -> list[Verdict]:
        return self._store.ban(charges, length_us)

    def configure(self, settings: Settings) -> None:
        self._store.configure(settings)

    def monitor(self, rules: list[Rule]) -> None:
        self._store.monitor(rules)
