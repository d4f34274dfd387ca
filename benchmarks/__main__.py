"""Runs the named suites, or all, and prints Markdown tables. Exits 1 if a "must" is missed."""

import multiprocessing
import os
import platform
import sys
from concurrent.futures import ProcessPoolExecutor

from benchmarks.harness import IS_COMPILED, median_row, run_suite

#: How many new processes run each suite. Where a process finds its libraries in memory moves a
#: ratio by a tenth, and the interpreter specializes code for whatever ran through it first.
SUITES = {
    "decisions": 5,
    "peers": 5,
    "contention": 3,
    "middleware": 5,
    "traffic": 3,
    "policies": 5,
    "routes": 3,
    "features": 1,
    "tokens": 1,
    "remote": 5,
    "pacing": 1,
    "gate": 1,
    "overload": 1,
    "replay": 1,
    "scanning": 1,
    "startup": 1,
    "accuracy": 1,
}
HEADING = "| | limitgate | Beside | Ratio | Target |\n|---|---|---|---|---|"


def main(names: list[str]) -> int:
    if unknown := set(names) - set(SUITES):
        sys.exit(f"no suite is named {', '.join(unknown)}; use any of {', '.join(SUITES)}")
    build = "compiled" if IS_COMPILED else "interpreted"
    print(
        f"Python {platform.python_version()}, {build}, {platform.machine()}, {os.cpu_count()} cores"
    )
    missed = False
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as new:
        for name in names or SUITES:
            titles, runs = zip(*new.map(run_suite, [name] * SUITES[name]), strict=True)
            rows = [median_row(same) for same in zip(*runs, strict=True)]
            print(f"\n{titles[0]}\n", HEADING, *rows, sep="\n", flush=True)
            missed |= not all(row.reaches(row.must) for row in rows)
    return missed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
