"""Runs the named suites, or all, and prints a Markdown table. Exits 1 if a "must" is missed."""

import importlib
import logging
import os
import platform
import sys
import tempfile

SUITES = ("decisions", "middleware", "routes", "remote", "gate", "replay", "accuracy")
HEADING = "| | limitgate | Beside | Ratio | Target |\n|---|---|---|---|---|"


def main(names: list[str]) -> int:
    if unknown := set(names) - set(SUITES):
        sys.exit(f"no suite is named {', '.join(unknown)}; use any of {', '.join(SUITES)}")
    logging.getLogger("limitgate").setLevel(logging.ERROR)
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
    missed = 0
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as shm:
        os.environ["LIMITGATE_RUNTIME_DIR"] = shm
        for name in names or SUITES:
            suite = importlib.import_module(f"benchmarks.{name}")
            print(f"\n{suite.__doc__}\n\n{HEADING}")
            for row in suite.run():
                print(row, flush=True)
                missed += not row.reaches(row.must)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
