"""The sliding window against an exact count of the trailing window, at 100 a minute."""

import collections
import random
from collections.abc import Iterator

from benchmarks.harness import Row
from limitgate import Limiter
from limitgate.testing import FakeClock

LIMIT, WINDOW_S, REQUESTS = 100, 60, 200_000


def arrivals(load: float, burst: int) -> Iterator[float]:
    """Poisson arrivals of groups, each of 1 to `burst` requests 10 ms apart."""
    generator, now, sent = random.Random(1), 1e9, 0
    while sent < REQUESTS:
        now += generator.expovariate(load * LIMIT / WINDOW_S / ((1 + burst) / 2))
        for _ in range(generator.randint(1, burst)):
            now, sent = round(now + 0.01, 6), sent + 1
            yield now


def compare(times: Iterator[float]) -> str:
    """Judges each decision by the requests that were really admitted in the last 60 s."""
    clock = FakeClock()
    limiter = Limiter(f"{LIMIT}/minute", algorithm="sliding-window", clock=clock)
    admitted: collections.deque[float] = collections.deque()
    exact: collections.deque[float] = collections.deque(maxlen=LIMIT)
    total = too_lax = too_strict = peak = ours = theirs = 0
    for clock.now in times:
        while admitted and admitted[0] <= clock.now - WINDOW_S:
            admitted.popleft()
        fits, allowed = len(admitted) < LIMIT, limiter.hit("k").allowed
        if allowed:
            admitted.append(clock.now)
        if len(exact) < LIMIT or exact[0] <= clock.now - WINDOW_S:
            exact.append(clock.now)
            theirs += 1
        ours += allowed
        total, peak = total + 1, max(peak, len(admitted))
        too_lax += allowed and not fits
        too_strict += fits and not allowed
    wrong = f"{too_lax / total:.3%} wrongly admitted, {too_strict / total:.3%} wrongly refused"
    return f"{wrong}; {ours / theirs:.1%} of an exact limiter's total; at most {peak} in 60 s"


def worst_case() -> Iterator[float]:
    """The whole limit at the very end of one window, then a request whenever one might pass."""
    edge = 1e9 // WINDOW_S * WINDOW_S
    yield from [edge - 0.001] * LIMIT
    yield from (edge + step / 100 for step in range(WINDOW_S * 100))


def run() -> Iterator[Row]:
    for name, burst in (("Steady", 1), ("Bursty", 40)):
        for load in (0.5, 0.9, 2):
            yield Row(f"{name}, {load:g} times the limit", compare(arrivals(load, burst)))
    yield Row("Worst case", compare(worst_case()))
