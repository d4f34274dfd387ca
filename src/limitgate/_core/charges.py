"""What a store is asked, and what it answers. Numbers are integers, and times are microseconds."""

from typing import Any, Final

#: The wait for a cost that can never pass, and the end of time: the largest exact Lua number.
NEVER: Final = 2**53
#: Counts stop growing here, far above the highest limit.
MAX_COUNT: Final = 10**15
_NEVER: Final = NEVER


class Algorithm:
    """One way of counting. Its methods read and change nothing but the verdict."""

    def __init__(self, name: str, code: int, holds_slot: bool = False) -> None:
        self.name = name
        #: What Redis's script knows it by.
        self.code = code
        #: Whether a charge is given back when its request ends.
        self.holds_slot = holds_slot

    def step(self, verdict: "Verdict", cost: int) -> None:
        """Bring a counter up to the present, and then admit and add `cost`, or refuse it."""
        raise NotImplementedError

    def expiry(self, verdict: "Verdict") -> int:
        """When a stored counter is empty again. Under another window, that is another time."""
        raise NotImplementedError

    def refund(self, verdict: "Verdict", amount: int, charged: "Verdict") -> None:
        """Take back what is left of an earlier charge. What time has forgiven stays spent."""
        raise NotImplementedError


class Rule:
    """A policy's numbers for one tier. Rules with one `label` share their counters."""

    def __init__(
        self,
        name: str,
        label: str,
        algorithm: Algorithm,
        limit: int,
        size: int,
        window_us: int,
        ban_us: int = 0,
        shadow: bool = False,
    ) -> None:
        self.name = name
        self.label = label
        self.algorithm = algorithm
        self.limit = limit
        #: What may be spent at once: the limit plus the burst, or one plus a leaky bucket's.
        self.size = size
        #: Compiled, this copy is a Python number, which no decision then has to make.
        self.shown_size = size
        self.window_us = window_us
        self.ban_us = ban_us
        self.shadow = shadow
        #: A bucket admits what fits within this time. Only a caller that will wait sets it.
        self.max_wait_us = 0
        #: Whether its caller will wait and ask again, so that a refusal is not tallied.
        self.is_provisional = False
        #: Whether its request has been admitted once already, and tallied then.
        self.is_repeated = False
        #: The response that its policy asks for, if any. No store reads it.
        self.refusal: Any = None
        #: The header line that states its size, cached by the adapter that first sends it.
        self.limit_line: tuple[Any, Any] | None = None

    def resized(self, limit: int, size: int) -> "Rule":
        """Other numbers on the same counters."""
        name, label, algorithm = self.name, self.label, self.algorithm
        rule = Rule(name, label, algorithm, limit, size, self.window_us, self.ban_us, self.shadow)
        rule.refusal, rule.max_wait_us = self.refusal, self.max_wait_us
        rule.is_provisional = self.is_provisional
        return rule

    def counted_by(self, algorithm: Algorithm, window_us: int) -> "Rule":
        rule = self.resized(self.limit, self.size)
        rule.algorithm, rule.window_us = algorithm, window_us
        return rule


class Charge:
    """A cost to be put on the counter of one key."""

    def __init__(self, rule: Rule, key: bytes, cost: int) -> None:
        self.rule = rule
        self.key = key
        self.cost = cost


class Correction(Charge):
    """A change to the charge that was answered by `charged`. A refund's cost is negative."""

    def __init__(self, rule: Rule, key: bytes, cost: int, charged: "Verdict") -> None:
        self.rule, self.key, self.cost = rule, key, cost
        self.charged = charged


class Ban:
    """The time until which a key is locked out. It is never changed."""

    def __init__(self, end_us: int, is_imposed: bool) -> None:
        self.end_us = end_us
        #: Whether a call of `ban` made it, rather than a refusal. It then holds whatever the
        #: policy's `ban` is, and no refund lifts it.
        self.is_imposed = is_imposed


NO_BAN: Final = Ban(0, False)
_NO_BAN: Final = NO_BAN


class Counter:
    """What a store keeps for one key under one rule."""

    def __init__(self, stamp: int = 0, count: int = 0, extra: int = 0, drain: int = 0) -> None:
        #: When the fixed window began; for the other algorithms, when the counter was written.
        self.stamp = stamp
        #: What is spent: in this window, or missing from the bucket.
        self.count = count
        #: The previous window's count; for the bucket, the refill short of a whole token.
        self.extra = extra
        #: The limit under which `count` was charged. What was spent under a higher limit drains at
        #: that limit, so a lowered one neither forgives it nor turns it into many windows of debt.
        self.drain = drain

    def at(self, rule: Rule, now_us: int) -> "Verdict":
        """A copy for an algorithm to judge."""
        verdict = Verdict(rule, now_us)
        verdict.stamp, verdict.count = self.stamp, self.count
        verdict.extra, verdict.drain = self.extra, self.drain
        return verdict


class Verdict(Counter):
    """What a rule says of a cost, and the counter that results. A new one has an empty counter."""

    def __init__(self, rule: Rule, now_us: int) -> None:
        self.rule = rule
        self.stamp = self.now_us = now_us
        self.count = self.extra = self.drain = 0
        #: A number that a reset of this counter raises, so that no earlier charge is refunded.
        self.resets = 0

    def admit(self, remaining: int, reset_us: int) -> None:
        self.allowed = True
        #: Until a refused cost fits, or until an admitted one has its turn.
        self.wait_us = 0
        #: The ban that refuses it, if any.
        self.ban = _NO_BAN
        self.remaining = remaining
        #: When the whole allowance is back.
        self.reset_us = reset_us if reset_us < _NEVER else _NEVER

    def refuse(self, wait_us: int, remaining: int, reset_us: int) -> None:
        self.admit(max(0, remaining), reset_us)
        self.allowed = False
        self.wait_us = min(wait_us, _NEVER)

    def refuses(self) -> bool:
        """Whether this stops the request, which a shadow policy never does."""
        return not self.allowed and not self.rule.shadow

    def counter(self) -> "Verdict":
        """A copy to judge again, by the same rule and at the same time."""
        return self.at(self.rule, self.now_us)


def strictest(verdicts: list[Verdict]) -> Verdict:
    """The verdict that a response describes. Of equal ones, it is the first."""
    best = verdicts[0]
    if len(verdicts) > 1:
        for each in verdicts:
            if is_stricter(each, best):
                best = each
    return best


def is_stricter(one: Verdict, other: Verdict) -> bool:
    if one.rule.shadow != other.rule.shadow:
        return other.rule.shadow
    if one.allowed != other.allowed:
        return other.allowed
    if not one.allowed or one.wait_us != other.wait_us:
        return one.wait_us > other.wait_us
    if one.remaining != other.remaining:
        return one.remaining < other.remaining
    return one.reset_us > other.reset_us
