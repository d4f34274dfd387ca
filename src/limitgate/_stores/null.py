"""What stands in front of a store while its limits are off."""

import time
from collections.abc import Sequence

from limitgate._config.schema import Settings
from limitgate._core.charges import Charge, Rule, Verdict
from limitgate._stores.base import Stats, Store
from limitgate._stores.remote import DECIDE, PEEK, SETTLE


class NullStore(Store):
    """Finds every counter empty and keeps nothing, so that no request waits for the store."""

    def __init__(self, store: Store) -> None:
        self.batcher = None
        self.identity = store.identity
        self._store = store

    @property
    def stats(self) -> Stats:
        return self._store.stats

    def run(self, operation: int, charges: Sequence[Charge]) -> list[Verdict]:
        if operation not in (DECIDE, PEEK, SETTLE):
            return self._store.run(operation, charges)
        verdicts = [Verdict(charge.rule, time.time_ns() // 1000) for charge in charges]
        for verdict in verdicts:
            verdict.admit(verdict.rule.size, verdict.now_us)
        return verdicts

    def configure(self, settings: Settings) -> None:
        self._store.configure(settings)

    def monitor(self, rules: list[Rule]) -> None:
        self._store.monitor(rules)
