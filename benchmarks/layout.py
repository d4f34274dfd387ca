"""Profiles the suites with `perf`, and lists the compiled functions that they spend time in.

The build puts those side by side: see `build_backend/library.py`.
"""

import collections
import importlib.util
import mmap
import re
import subprocess
import sys
import tempfile
from pathlib import Path

#: How often each suite runs. A function is placed with the first one that uses it.
SUITES = {"middleware": 6, "routes": 1, "traffic": 1, "decisions": 1, "gate": 1, "remote": 1}
LIST = Path("build_backend/hot_functions.txt")
#: This keeps out long functions that only set things up.
_BYTES_FOR_A_SAMPLE = 400

#: A function's name, and where in its page it begins. Many modules have helpers of one name.
Function = tuple[str, int]


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def functions_in(library: str) -> dict[Function, tuple[str, int]]:
    """The module and the size of each."""
    functions, module = {}, ""
    for line in output_of("readelf", "--syms", "--wide", library).splitlines():
        match line.split():
            case [_, _, _, "FILE", _, _, _, file]:
                module = file.removesuffix(".c")
            case [_, address, size, "FUNC", "LOCAL", _, _, name]:
                functions[name, int(address, 16) % mmap.PAGESIZE] = module, int(size, 0)
    return functions


def samples_in(suite: str) -> collections.Counter[Function]:
    program = f"from benchmarks.harness import run_suite; run_suite({suite!r})"
    seen: collections.Counter[Function] = collections.Counter()
    for _ in range(SUITES[suite]):
        with tempfile.NamedTemporaryFile() as file:
            sampling = ("--quiet", "--event=cpu-clock", "--freq=20000", f"--output={file.name}")
            output_of("perf", "record", *sampling, sys.executable, "-c", program)
            samples = output_of("perf", "script", f"--input={file.name}", "-F", "ip,sym,symoff")
        for at, name, offset in re.findall(r"(\w+) (__[Pp]yx\S+)\+(\w+)", samples):
            seen[name, (int(at, 16) - int(offset, 16)) % mmap.PAGESIZE] += 1
    return seen


def pattern_for(name: str) -> str:
    """Cython numbers a class's methods, and the C compiler its copies of a function."""
    return re.sub(r"(?<=_)[0-9]+", "*", name.partition(".")[0])


def main(suites: list[str]) -> None:
    functions, lines = functions_in(importlib.util.find_spec("limitgate._compiled").origin), []
    for suite in suites or SUITES:
        samples = samples_in(suite)
        lines += sorted(
            f"{module} {pattern_for(function[0])}"
            for function, (module, size) in functions.items()
            if samples[function] > 1 + size // _BYTES_FOR_A_SAMPLE
        )
    LIST.write_text("".join(f"{line}\n" for line in dict.fromkeys(lines)))


if __name__ == "__main__":
    main(sys.argv[1:])
