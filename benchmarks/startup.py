"""Import and start-up, over that of a bare interpreter."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Row
from tests.support.gates import Gate, write_policies
from tests.support.servers import fetch

ROUNDS = 9
# The peers were compiled when they were installed; an editable install is on first use.
ENVIRONMENT = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
FIRST_DECISION = {
    "bare": "pass",
    "import": "import limitgate",
    "ours": "import limitgate; assert limitgate.Limiter('5/minute').hit('k')",
    "throttled-py": "import throttled as t; t.Throttled(quota=t.per_min(5)).limit('k')",
    "`limits`": "import limits as l; assert l.strategies.FixedWindowRateLimiter("
    "l.storage.MemoryStorage()).hit(l.parse('5/minute'), 'k')",
}


def milliseconds(code: str) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], check=True, env=ENVIRONMENT)
    return (time.perf_counter() - began) * 1000


def gate_start(file: Path) -> float:
    began = time.perf_counter()
    with Gate(file, "--forward-auth", workers=2) as gate:
        fetch(gate.port)
        return (time.perf_counter() - began) * 1000


def run() -> Iterator[Row]:
    rounds = [
        {name: milliseconds(code) for name, code in FIRST_DECISION.items()} for _ in range(ROUNDS)
    ]
    cost = {
        name: statistics.median(each[name] - each["bare"] for each in rounds)
        for name in FIRST_DECISION
    }
    yield Row("`import limitgate`", f"{cost['import']:.0f} ms")
    for peer in ("throttled-py", "`limits`"):
        shown = f"{cost['ours']:.0f} ms", f"{cost[peer]:.0f} ms"
        yield Row(f"Import and first decision ({peer})", *shown, cost[peer] / cost["ours"])
    with tempfile.TemporaryDirectory() as directory:
        for count in (1, 1000):
            policies = ({"path": f"/kind{number}"} for number in range(count))
            file = write_policies(Path(directory, f"{count}.json"), *policies)
            time_ms = statistics.median(gate_start(file) for _ in range(3))
            yield Row(f"The gate's first answer, {count:,} policies", f"{time_ms:.0f} ms")
