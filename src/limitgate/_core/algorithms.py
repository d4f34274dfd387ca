"""The arithmetic of limits. It is exact, and depends on nothing but its arguments.

`_stores/redis/decide.lua` mirrors this module, and a property test holds the two equal.
"""

from typing import Final

from limitgate._core.calendars import Calendar
from limitgate._core.charges import MAX_COUNT, NEVER, Algorithm, Ban, Rule, Verdict

#: A slot may come free at any moment, so a client is told to look again soon.
CONCURRENCY_RETRY_US: Final = 1_000_000
_HOUR_US: Final = 3_600_000_000
#: More than any two time zones differ by.
_ZONE_GAP_US: Final = 27 * _HOUR_US


def ceil_div(dividend: int, divisor: int) -> int:
    return (dividend + divisor - 1) // divisor


class FixedWindow(Algorithm):
    def step(self, verdict: Verdict, cost: int) -> None:
        rule, now, start, count = verdict.rule, verdict.now_us, verdict.stamp, verdict.count
        window = rule.window_us
        drain = verdict.drain if verdict.drain > rule.limit else rule.limit
        if not start <= now < start + window:
            passed = max(0, (now - start) // window)
            count = max(0, count - passed * drain)
            start = start + passed * window if count and passed else now
        room = rule.size - count - cost
        if room >= 0:
            count, drain = count + cost, rule.limit
        verdict.stamp, verdict.count, verdict.drain = start, count, drain
        if room >= 0:
            verdict.admit(room, self.expiry(verdict))
        else:
            wait = NEVER if cost > rule.size else start + ceil_div(-room, drain) * window - now
            verdict.refuse(wait, room + cost, self.expiry(verdict))

    def expiry(self, verdict: Verdict) -> int:
        windows = (
            1 if 0 < verdict.count <= verdict.drain else ceil_div(verdict.count, verdict.drain)
        )
        return verdict.stamp + windows * verdict.rule.window_us

    def refund(self, verdict: Verdict, amount: int, charged: Verdict) -> None:
        if verdict.stamp == charged.stamp:
            verdict.count = max(0, verdict.count - amount)


class CalendarWindow(FixedWindow):
    """Each period starts afresh, whatever was spent in the last."""

    def __init__(self, calendar: Calendar) -> None:
        super().__init__("fixed-window", 6)
        self.calendar = calendar

    def step(self, verdict: Verdict, cost: int) -> None:
        rule, now = verdict.rule, verdict.now_us
        _, start, end, _ = self.calendar.around(now)
        count = verdict.count
        if verdict.stamp < start:
            # A reload may change the zone, and the same date began earlier in one further east.
            gap = min((end - start) // 2, _ZONE_GAP_US)
            if end - start <= _HOUR_US or verdict.stamp <= start - gap:
                count = 0
        room = rule.size - count - cost
        if room >= 0:
            count += cost
            verdict.admit(room, end if count else now)
        else:
            wait = NEVER if cost > rule.size else end - now
            verdict.refuse(wait, room + cost, end if count else now)
        verdict.stamp, verdict.count, verdict.drain = start, count, rule.limit

    def expiry(self, verdict: Verdict) -> int:
        _, start, end, _ = self.calendar.around(verdict.now_us)
        return end if verdict.count and verdict.stamp == start else 0


class TwoWindows(Algorithm):
    """Keeps the counts of this window and the previous one, which are multiples of Unix time."""

    def refund(self, verdict: Verdict, amount: int, charged: Verdict) -> None:
        window = verdict.rule.window_us
        passed = verdict.now_us // window - charged.stamp // window
        if passed <= 0:
            verdict.count = max(0, verdict.count - amount)
        elif passed == 1:
            verdict.extra = max(0, verdict.extra - amount)


class SlidingWindow(TwoWindows):
    def step(self, verdict: Verdict, cost: int) -> None:
        rule, now, count, previous = verdict.rule, verdict.now_us, verdict.count, verdict.extra
        window = rule.window_us
        drain = verdict.drain if verdict.drain > rule.limit else rule.limit
        left = window - now % window
        if verdict.stamp < now + left - window:
            count = max(0, count - (now // window - verdict.stamp // window - 1) * drain)
            previous = min(count, drain)
            count -= previous
        excess = count + cost - rule.size
        room = -excess - ceil_div(previous * left, window)
        if room >= 0:
            count, drain = count + cost, rule.limit
        verdict.stamp, verdict.count, verdict.extra, verdict.drain = now, count, previous, drain
        reset = self.expiry(verdict)
        if room >= 0:
            verdict.admit(room, reset)
        elif cost > rule.size:
            verdict.refuse(NEVER, room + cost, reset)
        elif excess <= 0:
            verdict.refuse(left - -excess * window // previous, room + cost, reset)
        else:
            # From this window's end, `count` fades evenly, by at most `drain` in each window.
            whole = (excess - 1) // drain
            fading = min(count - whole * drain, drain)
            wait = left + whole * window + ceil_div((excess - whole * drain) * window, fading)
            verdict.refuse(wait, room + cost, reset)

    def expiry(self, verdict: Verdict) -> int:
        stamp, window = verdict.stamp, verdict.rule.window_us
        if not verdict.count and not verdict.extra:
            return stamp
        return stamp - stamp % window + (1 + ceil_div(verdict.count, verdict.drain)) * window


class Concurrency(TwoWindows):
    """Slots are counted by the window that took them, and lapse when the next one ends."""

    def step(self, verdict: Verdict, cost: int) -> None:
        rule, now, count, previous = verdict.rule, verdict.now_us, verdict.count, verdict.extra
        window = rule.window_us
        passed = now // window - verdict.stamp // window
        if passed > 0:
            previous, count = count if passed == 1 else 0, 0
        room, end = rule.size - count - previous, now - now % window + window
        if cost <= room:
            count += cost
        verdict.stamp, verdict.count, verdict.extra = now, count, previous
        verdict.drain, reset = rule.limit, self.expiry(verdict)
        if cost <= room:
            verdict.admit(room - cost, reset)
        elif cost > rule.size:
            verdict.refuse(NEVER, room, reset)
        else:
            lapse = end if count + cost <= rule.size else end + window
            verdict.refuse(min(lapse - now, CONCURRENCY_RETRY_US), room, reset)

    def expiry(self, verdict: Verdict) -> int:
        stamp, window = verdict.stamp, verdict.rule.window_us
        end = stamp - stamp % window + window
        return end + window if verdict.count else end if verdict.extra else stamp


class TokenBucket(Algorithm):
    """The bucket lacks `count - extra / window` tokens, where `extra < window`.

    A caller that will wait takes tokens that are yet to come, so whoever follows waits longer.
    """

    def largest_cost(self, rule: Rule) -> int:
        return rule.size

    def step(self, verdict: Verdict, cost: int) -> None:
        rule, now, count = verdict.rule, verdict.now_us, verdict.count
        window = rule.window_us
        drain = verdict.drain if verdict.drain > rule.limit else rule.limit
        refill = verdict.extra if verdict.extra < window else 0  # A reload may shorten the window.
        if now > verdict.stamp:
            refill += (now - verdict.stamp) * drain
            count -= refill // window
            refill %= window
        if count <= 0:
            count = refill = 0
        verdict.stamp, verdict.count, verdict.extra, verdict.drain = now, count, refill, drain
        room = rule.size - count - cost
        lack = (count - max(0, rule.size - cost)) * window - refill
        wait = 0 if room >= 0 else ceil_div(lack, rule.limit)
        if room < 0 and cost > self.largest_cost(rule):
            verdict.refuse(NEVER, room + cost, self.expiry(verdict))
        elif room >= 0 or (wait <= rule.max_wait_us and count + cost <= MAX_COUNT):
            verdict.count, verdict.drain = count + cost, rule.limit
            verdict.admit(max(0, room), self.expiry(verdict))
            verdict.wait_us = wait
        else:
            verdict.refuse(ceil_div(lack, drain), room + cost, self.expiry(verdict))

    def expiry(self, verdict: Verdict) -> int:
        window = verdict.rule.window_us
        refill = verdict.extra if verdict.extra < window else 0
        return verdict.stamp + ceil_div(verdict.count * window - refill, verdict.drain)

    def refund(self, verdict: Verdict, amount: int, charged: Verdict) -> None:
        window, elapsed = verdict.rule.window_us, max(0, verdict.now_us - charged.stamp)
        unpaid = max(0, charged.count * window - charged.extra - elapsed * verdict.drain)
        lacking = max(0, verdict.count * window - verdict.extra - min(amount * window, unpaid))
        verdict.count, verdict.extra = ceil_div(lacking, window), -lacking % window


class LeakyBucket(TokenBucket):
    """A bucket of one plus the burst. A larger cost passes when it is full, and is paid after."""

    def largest_cost(self, rule: Rule) -> int:
        return rule.limit + rule.size - 1


ALGORITHMS: Final[dict[str, Algorithm]] = {
    each.name: each
    for each in (
        FixedWindow("fixed-window", 1),
        SlidingWindow("sliding-window", 2),
        TokenBucket("token-bucket", 3),
        Concurrency("concurrency", 4, holds_slot=True),
        LeakyBucket("leaky-bucket", 5),
    )
}


def peek(verdict: Verdict, cost: int, ban: Ban) -> None:
    """Judge `cost` and add nothing."""
    rule, now, trial = verdict.rule, verdict.now_us, verdict.counter()
    rule.algorithm.step(trial, cost)
    rule.algorithm.step(verdict, 0)
    verdict.allowed, verdict.wait_us = trial.allowed, trial.wait_us
    if not is_in_force(ban, rule, now):
        return
    if not ban.is_imposed:
        # No clock stepped backwards, and no earlier setting, makes it longer than a new one.
        ban = Ban(min(ban.end_us, max(now + rule.ban_us, verdict.reset_us)), False)
    wait = 0 if trial.allowed else trial.wait_us
    verdict.refuse(max(wait, ban.end_us - now), 0, max(verdict.reset_us, ban.end_us))
    verdict.ban = ban


def step_with_ban(verdict: Verdict, cost: int, ban: Ban) -> None:
    """`step` for a key that may be banned. A refusal may begin a ban, and never extends one."""
    rule, now = verdict.rule, verdict.now_us
    if not is_in_force(ban, rule, now):
        rule.algorithm.step(verdict, cost)
        if verdict.allowed or not rule.ban_us:
            return
        length = max(rule.ban_us, verdict.wait_us if verdict.wait_us < NEVER else 0)
        ban = Ban(min(now + length, NEVER), False)
    peek(verdict, cost, ban)


def is_in_force(ban: Ban, rule: Rule, now: int) -> bool:
    return ban.end_us > now and (ban.is_imposed or rule.ban_us > 0)


def joined(one: Ban, other: Ban, rule: Rule, now: int) -> Ban:
    """A key has one ban, and a second never shortens it."""
    if one.end_us <= now or other.end_us <= now or one.is_imposed == other.is_imposed:
        return other if other.end_us > one.end_us else one
    imposed, begun = (one, other) if one.is_imposed else (other, one)
    return Ban(max(imposed.end_us, min(begun.end_us, now + rule.ban_us)), True)


def settle(verdict: Verdict, change: int, charged: Verdict) -> bool:
    """Correct an earlier charge by `change`. Tells whether that made room, which may lift a ban."""
    algorithm = verdict.rule.algorithm
    algorithm.step(verdict, 0)
    before = verdict.remaining
    if change >= 0:
        verdict.count = min(verdict.count + change, MAX_COUNT)
    else:
        algorithm.refund(verdict, -change, charged)
    algorithm.step(verdict, 0)
    verdict.admit(verdict.remaining, verdict.reset_us)
    return verdict.remaining > before
