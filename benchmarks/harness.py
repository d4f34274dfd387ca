"""Interleaved timing, and the table of ratios."""

import gc
import importlib
import logging
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from limitgate._core.native import IS_COMPILED

#: Does its operation this many times, and asserts that the answers were right.
Batch = Callable[[int], object]

ROUNDS = 11
BATCH_S = 0.015
_WARMING_ROUNDS = 6
_SHUFFLER = random.Random(1)


@dataclass
class Row:
    """`ratio` is how many times better limitgate is, or with `at_most`, how many times dearer."""

    name: str
    ours: str
    peer: str = ""
    ratio: float | None = None
    must: float | None = None
    aim: float | None = None
    at_most: bool = False
    #: The lowest and highest ratio of several runs.
    spread: str = ""

    def reaches(self, target: float | None) -> bool:
        if target is None or self.ratio is None:
            return True
        return self.ratio <= target if self.at_most else self.ratio >= target

    def __str__(self) -> str:
        ratio = "" if self.ratio is None else f"{self.ratio:.2f}x{self.spread}"
        sign = "≤" if self.at_most else "≥"
        targets = [
            f"{word} {sign}{target:g}x {'met' if self.reaches(target) else 'MISSED'}"
            for word, target in (("must", self.must), ("aim", self.aim))
            if target is not None
        ]
        return f"| {self.name} | {self.ours} | {self.peer} | {ratio} | {', '.join(targets)} |"


def targets(must: float, aim: float) -> list[float]:
    """The "must" and the aim of a row. The interpreted build has none."""
    return [must, aim] if IS_COMPILED else []


def run_suite(name: str) -> tuple[str | None, list[Row]]:
    logging.getLogger("limitgate").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as shm:
        os.environ["LIMITGATE_RUNTIME_DIR"] = shm
        suite = importlib.import_module(f"benchmarks.{name}")
        return suite.__doc__, list(suite.run())


def median_row(runs: Sequence[Row]) -> Row:
    """Of one row in several runs, that with the median ratio."""
    ordered = sorted(runs, key=lambda row: row.ratio or 0)
    middle = ordered[len(runs) // 2]
    if len(runs) == 1 or middle.ratio is None:
        return middle
    return replace(middle, spread=f" ({ordered[0].ratio:.3g} to {ordered[-1].ratio:.3g})")


def rounds(batches: dict[str, Batch], least: int = 20) -> dict[str, list[float]]:
    """Microseconds an operation in each round. Contenders take turns, so noise hits all alike."""
    sizes = {}
    for name, batch in batches.items():
        size = least
        for _ in range(_WARMING_ROUNDS):
            size = sizes[name] = max(least, int(BATCH_S * size / _seconds(batch, size)))
    times: dict[str, list[float]] = {name: [] for name in batches}
    gc.collect()
    order = list(batches)
    for _ in range(ROUNDS):
        _SHUFFLER.shuffle(order)
        for name in order:
            batches[name](sizes[name])  # Untimed: some peers leave a timer to slow whoever is next.
            times[name].append(_seconds(batches[name], sizes[name]) / sizes[name] * 1e6)
    return times


def race(batches: dict[str, Batch], least: int = 20) -> dict[str, float]:
    """The median of each contender's rounds."""
    return {name: statistics.median(each) for name, each in rounds(batches, least).items()}


def added(batches: dict[str, Batch]) -> dict[str, float]:
    """What each contender takes over the one named "bare" in the same round."""
    times = rounds(batches)
    bare = times.pop("bare")
    return {
        name: statistics.median(a - b for a, b in zip(each, bare, strict=True))
        for name, each in times.items()
    }


def p99(batch: Batch, count: int = 2000) -> float:
    """In microseconds, of operations timed one by one."""
    return statistics.quantiles([_seconds(batch, 1) * 1e6 for _ in range(count)], n=100)[98]


def micros(value: float, tail: float | None = None) -> str:
    return f"{value:.3g} µs" + ("" if tail is None else f" (p99 {tail:.3g})")


def _seconds(batch: Batch, size: int) -> float:
    start = time.perf_counter()
    batch(size)
    return time.perf_counter() - start
