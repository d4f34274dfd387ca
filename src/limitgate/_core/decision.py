"""What a limiter answers."""

import math
import time
from contextvars import ContextVar

import msgspec

from limitgate._core.algorithms import ALGORITHMS
from limitgate._core.charges import NEVER, Rule, Verdict
from limitgate._core.errors import HandledError


class Decision(msgspec.Struct, frozen=True, gc=False):
    """The answer to one request, as its strictest policy sees it. True when allowed."""

    allowed: bool
    policy: str
    #: The policy's limit plus its burst.
    limit: int
    #: How many further requests of cost 1 would pass right now.
    remaining: int
    #: When the whole allowance is back, in Unix seconds.
    reset_at: float
    #: Seconds until this request would pass: 0 when allowed, infinite if it never can.
    retry_after: float

    def __bool__(self) -> bool:
        return self.allowed


#: How many `RateLimited` this process has made. Every request reads it, which must be cheap.
refusal_count = [0]
#: The number and verdict of the latest in this thread or task, which the app may have caught.
latest_refusal: ContextVar[tuple[int, Verdict]] = ContextVar("limitgate.latest_refusal")


class RateLimited(HandledError):
    """A refusal, raised by `reserve`. Under limitgate's middleware it becomes the standard 429."""

    #: What the `on_limited` of the route limit that raised this has returned.
    response: object = None

    def __init__(self, decision: Decision, verdict: Verdict | None = None) -> None:
        super().__init__(decision)
        self.decision = decision
        self.verdict = verdict or _verdict_of(decision)
        refusal_count[0] += 1
        latest_refusal.set((refusal_count[0], self.verdict))

    def __reduce__(self) -> tuple[type["RateLimited"], tuple[Decision]]:
        return type(self), (self.decision,)

    def __str__(self) -> str:
        wait = self.decision.retry_after
        when = "the cost is over its limit" if math.isinf(wait) else f"retry in {wait:.9g} s"
        return f"refused by policy {self.decision.policy!r}: {when}"


def _verdict_of(decision: Decision) -> Verdict:
    """As much of a refusal as its response needs. The time to its reset stands for the window."""
    now, reset = time.time_ns() // 1000, round(decision.reset_at * 1e6)
    size, window = decision.limit, max(1, reset - now)
    rule = Rule(decision.policy, "", ALGORITHMS["fixed-window"], size, size, window)
    wait = max(1, round(min(decision.retry_after * 1e6, NEVER)))
    verdict = Verdict(rule, now)
    verdict.refuse(wait, decision.remaining, reset)
    return verdict
