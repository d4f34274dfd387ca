"""`top --by used` over a million counters, and the requests that pass meanwhile."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Row
from limitgate import Limiter
from tests.support.redis import cluster, cluster_url

COUNTERS = 1_000_000


async def fill(limiter: Limiter) -> None:
    for start in range(0, COUNTERS, 1000):
        await asyncio.gather(*(limiter.ahit(key) for key in range(start, start + 1000)))
    limiter.hit("heaviest", cost=10**8)


def measure(name: str, **settings: object) -> Row:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        os.environ["LIMITGATE_RUNTIME_DIR"] = directory
        policy = {"name": "api", "key": "header:X-Key", "limit": 10**9, "window": "1d"}
        file = Path(directory, "policies.json")
        file.write_text(json.dumps({"policies": [policy], "store_timeout": 5, **settings}))
        asyncio.run(fill(limiter := Limiter.from_file(file)))
        command = [sys.executable, "-m", "limitgate", "top", file, "--by", "used", "--json"]
        began, waits, most_kb = time.perf_counter(), [], 0
        with subprocess.Popen(command, stdout=subprocess.PIPE) as top:
            while top.poll() is None:
                asked = time.perf_counter()
                limiter.hit(len(waits))
                waits.append(time.perf_counter() - asked)
                time.sleep(0.001)
                status = Path(f"/proc/{top.pid}/status").read_text()
                if len(waits) > 100 and "RssAnon:" in status:
                    most_kb = max(most_kb, int(status.split("RssAnon:")[1].split()[0]))
            assert json.loads(top.communicate()[0])["clients"][0]["used"] == 10**8
        limiter.close()
    waits.sort()
    took = f"{time.perf_counter() - began:.0f} s, {most_kb // 1000} MB"
    slowest = (
        f"p99.9 {waits[len(waits) * 999 // 1000] * 1e3:.2f} ms, worst {waits[-1] * 1e3:.1f} ms"
    )
    return Row(name, took, f"a request meanwhile: {slowest}")


def run() -> Iterator[Row]:
    yield measure("Shared memory", capacity=COUNTERS * 11 // 10)
    with cluster() as nodes:
        yield measure("A Cluster of three", store=cluster_url(nodes))
