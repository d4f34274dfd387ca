"""Runs the named suites, or all, and prints Markdown tables. Exits 1 if a "must" is missed."""

import importlib
import logging
import os
import platform
import subprocess
import sys
import tempfile

SUITES = (
    *("decisions", "contention", "middleware", "policies", "routes"),
    *("remote", "gate", "replay", "startup", "accuracy"),
)
HEADING = "| | limitgate | Beside | Ratio | Target |\n|---|---|---|---|---|"


def run_suite(name: str) -> int:
    logging.getLogger("limitgate").setLevel(logging.ERROR)
    missed = False
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as shm:
        os.environ["LIMITGATE_RUNTIME_DIR"] = shm
        suite = importlib.import_module(f"benchmarks.{name}")
        print(f"\n{suite.__doc__}\n\n{HEADING}")
        for row in suite.run():
            print(row, flush=True)
            missed |= not row.reaches(row.must)
    return missed


def main(names: list[str]) -> int:
    if unknown := set(names) - set(SUITES):
        sys.exit(f"no suite is named {', '.join(unknown)}; use any of {', '.join(SUITES)}")
    if len(names) == 1:
        return run_suite(names[0])
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
    sys.stdout.flush()
    # A process each, as the interpreter specializes code for whatever ran through it first.
    commands = [[sys.executable, "-m", "benchmarks", name] for name in names or SUITES]
    return max(subprocess.run(command).returncode != 0 for command in commands)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
