"""The status of one counter, as the commands show it."""

import msgspec

from limitgate._cli.output import format_duration
from limitgate._cli.usage import used
from limitgate._core.charges import NEVER, NO_BAN, Charge
from limitgate._engine.engine import Engine
from limitgate._engine.limits import Limit
from limitgate._request.encoding import is_keyless


class CounterStatus(msgspec.Struct):
    policy: str
    tier: str | None
    limit: int
    used: int
    remaining: int
    #: "ok", "limited" or "banned".
    state: str
    #: Seconds that an admitted request would wait.
    held_for: float
    #: Seconds; `None` if this cost can never pass.
    retry_after: float | None
    reset_after: float
    #: Whether this is the address's counter for requests that lack the policy's key.
    without_key: bool
    #: Whether the policy refuses nothing, whatever `state` says.
    shadow: bool

    @property
    def is_in_use(self) -> bool:
        """A limit of 0 refuses every key, which does not mean that this one has a counter."""
        return bool(self.used) or self.state == "banned"

    @property
    def title(self) -> str:
        remarks = [f"tier {self.tier}"] if self.tier else []
        if self.shadow:
            remarks.append("shadow")
        if self.without_key:
            remarks.append("requests without the key")
        return f"{self.policy} ({', '.join(remarks)})" if remarks else self.policy

    @property
    def summary(self) -> str:
        if self.state == "ok":
            return f"held for {format_duration(self.held_for)}" if self.held_for else "ok"
        return (
            f"{self.state} for {format_duration(self.retry_after)}"
            if self.retry_after
            else "never passes"
        )


def status_of(engine: Engine, limit: Limit, charge: Charge) -> CounterStatus:
    """Charges nothing. A policy in shadow is judged as if it were enforced."""
    rule = charge.rule
    [verdict] = engine._opened.peek([charge])
    is_banned = verdict.ban is not NO_BAN
    wait = verdict.wait_us / 1e6
    is_held = not is_banned and wait <= (limit.policy.max_wait or 0)
    return CounterStatus(
        policy=rule.name,
        tier=next((name for name, each in limit.tiers.items() if each is rule), None),
        limit=rule.size,
        used=used(verdict),
        remaining=verdict.remaining,
        state="ok" if is_held else "banned" if is_banned else "limited",
        held_for=wait if is_held else 0,
        retry_after=0.0 if is_held else None if verdict.wait_us >= NEVER else wait,
        reset_after=(verdict.reset_us - verdict.now_us) / 1e6,
        without_key=is_keyless(charge.key),
        shadow=rule.shadow,
    )
