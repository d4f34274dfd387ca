"""Refusing a client that Redis has just refused, without asking it again.

This process notes only which keys those are. The verdict comes from the host's copy of the counter,
under the request's own rule and cost. So a reset, a refund or a higher limit on this host counts at
once, and nothing is ever admitted here.
"""

from collections.abc import Sequence
from typing import Final

from limitgate._core.charges import NO_BAN, Charge, Verdict
from limitgate._core.process import process
from limitgate._stores.remote import Job
from limitgate._stores.shm import copies
from limitgate._stores.shm.operations import record
from limitgate._stores.shm.store import LocalStore
from limitgate._stores.shm.table import Table

# Under a second, with room for the error in this host's estimate of Redis's clock.
_FRESH_US: Final = 900_000
_MOST_KEYS: Final = 20_000


class RefusalCache:
    def __init__(self, ledger: LocalStore, tallies: LocalStore) -> None:
        self._copies, self._tallies = ledger, tallies
        #: By the key's `hash`, as a key may be long, or a secret.
        self._digests: dict[int, bytes] = {}

    def note(self, job: Job) -> None:
        """Not in a test run, which may empty Redis and expect a fresh start at once."""
        for item in job.items:
            if item.verdict is not None and not item.verdict.allowed and not process.in_test_run:
                if len(self._digests) >= _MOST_KEYS:
                    self._digests.clear()
                self._digests[hash(item.charge.key)] = item.digest

    def forget(self, charges: Sequence[Charge]) -> None:
        for charge in charges if self._digests else ():
            self._digests.pop(hash(charge.key), None)

    def recall(self, charges: list[Charge]) -> list[Verdict] | None:
        for charge in charges:
            if not charge.rule.shadow and hash(charge.key) in self._digests:
                if verdicts := self._copies.transact(self._judge, charges):
                    return self._tallies.transact(record, verdicts)
                self.forget(charges)
        return None

    def _judge(self, table: Table, charges: list[Charge], now: int) -> list[Verdict]:
        """Gives no verdicts unless the request is refused."""
        verdicts, is_refused = [], False
        for charge in charges:
            if charge.rule.is_provisional and charge.rule.algorithm.holds_slot:
                return []  # A waiter must learn whether its slot is free.
            verdict = self._refusal(table, charge, now)
            if verdict is None:  # A refusal describes only the policies that refuse.
                verdict = Verdict(charge.rule, now)
                verdict.admit(charge.rule.size, now)
            is_refused |= verdict.refuses()
            verdicts.append(verdict)
        return verdicts if is_refused else []

    def _refusal(self, table: Table, charge: Charge, now: int) -> Verdict | None:
        rule, digest = charge.rule, self._digests.get(hash(charge.key))
        if digest is None:
            return None
        copy = copies.load(table, rule, digest, now)
        verdict = copy.peek(charge.cost)
        if verdict.allowed or abs(copy.now - copy.seen_at) > _FRESH_US:
            return None
        if rule.is_provisional and verdict.wait_us <= _FRESH_US:  # A waiter needs fresher figures.
            return None
        # Only Redis may begin a ban, and a slot may come free at any moment.
        is_sure = verdict.ban is not NO_BAN or not (rule.ban_us or rule.algorithm.holds_slot)
        return verdict if is_sure else None
