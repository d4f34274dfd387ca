"""Fair share under open-loop load, in which only a 200 within the caller's second counts.

Each backend serves about 100 requests a second. A ratio is a share: of the capacity that was
measured with no protection, of the light clients' requests, or of all requests.
"""

import asyncio
import contextlib
import json
import math
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import uvloop

from benchmarks import overload_chart
from benchmarks.harness import Row
from examples.overload import POLICY, Call, calls_of, crowd, make, offer
from tests.support.gates import Gate
from tests.support.servers import ROOT, Process, free_port, need

WORK_S = 0.02
CHART = ROOT / "docs/overload.svg"
# Three in flight is the best fixed number for this backend. Its queue is served oldest first, so a
# request must leave it early enough to be answered in time.
HAPROXY = """
defaults
  mode http
  maxconn 4000
  timeout connect 5s
  timeout client 10s
  timeout server 10s
  timeout queue 500ms
  option abortonclose
listen queue
  bind 127.0.0.1:{port}
  server backend 127.0.0.1:{backend} maxconn 3
"""


class Phase(NamedTuple):
    name: str
    start: float
    end: float
    #: The load, as a multiple of the backend's usual capacity, and how much slower it is.
    load: float
    slowness: int = 1
    #: This much of its start is not measured.
    settling_s: float = 1


PHASES = (
    Phase("0.6x", 0, 4, 0.6, settling_s=0),
    Phase("2x", 4, 11, 2, settling_s=2),
    Phase("3x", 11, 17, 3),
    Phase("10x", 17, 23, 10),
    Phase("3x slower", 23, 31, 3, slowness=3),
    Phase("recovered", 31, 37, 3),
)


def gunicorn(*options: str, is_protected: bool = False) -> Process:
    port = free_port()
    command = ("gunicorn", "benchmarks.overloaded:sleeping", f"--bind=127.0.0.1:{port}", *options)
    env = {"PROTECTED": "1" * is_protected}
    return Process(sys.executable, "-m", *command, port=port, cwd=ROOT, env=env)


def uvicorn(pool: int = 2, is_protected: bool = False) -> Process:
    port = free_port()
    command = ("uvicorn", "benchmarks.overloaded:pooled", f"--port={port}")
    env = {"PROTECTED": "1" * is_protected, "POOL": str(pool)}
    options = ("--no-access-log", "--lifespan=off")
    return Process(sys.executable, "-m", *command, *options, port=port, cwd=ROOT, env=env)


SERVERS = {
    "gunicorn, 2 sync workers": lambda **more: gunicorn("--workers=2", **more),
    "gunicorn, 2 threads": lambda **more: gunicorn("--threads=2", **more),
    "uvicorn, a pool of 2": uvicorn,
}
SYNC = SERVERS["gunicorn, 2 sync workers"]


@contextlib.contextmanager
def gate(backend: Process, workers: int) -> Iterator[Process]:
    with tempfile.TemporaryDirectory() as directory, backend:
        (file := Path(directory, "policies.json")).write_text(json.dumps({"policies": [POLICY]}))
        with Gate(file, f"--upstream=http://127.0.0.1:{backend.port}", workers=workers) as started:
            yield started


@contextlib.contextmanager
def haproxy(backend: Process) -> Iterator[Process]:
    with tempfile.NamedTemporaryFile("w") as file, backend:
        file.write(HAPROXY.format(port=(port := free_port()), backend=backend.port))
        file.flush()
        with Process(need("haproxy"), "-f", file.name, port=port) as started:
            yield started


PROXIES = {
    "No protection": SYNC,
    "HAProxy, tuned by hand": lambda: haproxy(SYNC()),
    "The gate, 1 worker": lambda: gate(SYNC(), 1),
    "The gate, 2 workers": lambda: gate(SYNC(), 2),
}


def capacity(server: Process) -> float:
    """What eight clients get in two seconds, each asking again as soon as it is answered."""

    async def client(until: float) -> int:
        answers = 0
        while time.monotonic() < until:
            await make(Call(0, "", WORK_S), server.port, time.monotonic())
            answers += time.monotonic() < until
        return answers

    async def clients() -> float:
        until = time.monotonic() + 2
        return sum(await asyncio.gather(*(client(until) for _ in range(8)))) / 2

    with server:
        time.sleep(2)  # Its workers start after its port has opened.
        return uvloop.run(clients())


def offered(start: contextlib.AbstractContextManager[Process], calls: list[Call]) -> list[Call]:
    with start as server:
        time.sleep(2)
        uvloop.run(offer(server.port, calls))
    return calls


def timeline() -> list[Call]:
    return [
        call
        for phase in PHASES
        for call in crowd(100 * phase.load, phase.start, phase.end, WORK_S * phase.slowness)
    ]


def rows(name: str, calls: list[Call], per_second: float, must: float | None) -> Iterator[Row]:
    for phase in PHASES:
        sent = [call for call in calls if phase.start + phase.settling_s <= call.at < phase.end]
        if phase.load < 1:
            yield refused(f"{name}, {phase.name}", sent, must is not None)
            continue
        # Answers are counted when they come, as a queue shifts them from one phase into the next.
        start, end = phase.start + phase.settling_s, phase.end
        served = sum(e.status == 200 and start <= e.at + e.latency_s < end for e in calls)
        goodput = served / (end - start)
        has_target = must is not None and (name in PROXIES or phase.load == 3)
        share, targets = goodput * phase.slowness / per_second, [must] * has_target
        yield Row(f"{name}, {phase.name}: goodput", f"{goodput:.0f}/s", "", share, *targets)
        light = [call for call in sent if call.key.startswith("light")]
        waits = sorted(call.latency_s if call.status == 200 else math.inf for call in light)
        p99 = f"p99 {1000 * waits[len(waits) * 99 // 100]:.0f} ms"
        share = sum(call.status == 200 for call in light) / len(light)
        yield Row(f"{name}, {phase.name}: light clients", p99, "", share, *[0.99] * has_target)


def refused(name: str, calls: list[Call], has_target: bool = True) -> Row:
    count = sum(call.status == 503 for call in calls)
    must, shown = 0.005 if has_target else None, f"{count} of {len(calls):,}"
    return Row(f"{name}: refused", shown, "", count / len(calls), must, at_most=True)


def healthy() -> Iterator[Row]:
    large = calls_of([f"key-{n}" for n in range(50)], 450, 0, 5, 0.2)
    calls = offered(gate(uvicorn(pool=150), 2), large)
    yield refused("The gate, 0.6x from a cold start on 150 slots", calls)
    for name, start in [
        ("The gate", lambda: gate(SYNC(), 2)),
        ("gunicorn, 2 sync workers", lambda: SYNC(is_protected=True)),
    ]:
        calls, rng = crowd(60, 0, 30), random.Random(1)
        for call in calls:
            call.work_s = WORK_S / 3.9 * (30 if rng.random() < 0.1 else 1)
        yield refused(f"{name}, 0.6x with costs that differ 30 times", offered(start(), calls))


def run() -> Iterator[Row]:
    per_second = capacity(SYNC())
    results = {name: offered(start(), timeline()) for name, start in PROXIES.items()}
    CHART.write_text(overload_chart.draw(results, PHASES))
    for name, calls in results.items():
        yield from rows(name, calls, per_second, 0.9 if "gate" in name else None)
    for name, start in SERVERS.items():
        calls = offered(start(is_protected=True), timeline())
        yield from rows(name, calls, capacity(start()), 0.85)
    yield from healthy()
