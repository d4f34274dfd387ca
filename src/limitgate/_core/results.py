"""Turning a store's verdict into the `Decision` that users see."""

import math

from limitgate._core.charges import NEVER, Verdict
from limitgate._core.decision import Decision


def decision_of(verdict: Verdict) -> Decision:
    rule, reset_at = verdict.rule, verdict.reset_us / 1_000_000
    if verdict.allowed or rule.shadow:
        return Decision(True, rule.name, rule.shown_size, verdict.remaining, reset_at, 0.0)
    retry_after = math.inf if verdict.wait_us >= NEVER else verdict.wait_us / 1_000_000
    return Decision(False, rule.name, rule.shown_size, verdict.remaining, reset_at, retry_after)
