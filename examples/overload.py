"""Offers a backend three times what it can serve: first directly, and then through the gate."""

import asyncio
import contextlib
import json
import os
import random
import signal
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

POLICY = {"name": "backend", "algorithm": "fair-share", "key": "header:X-API-Key"}
DEADLINE_S = 1.0
SECONDS = 6


@dataclass
class Call:
    """`at` is when it is due, from the start. A caller that gives up leaves `status` at 0."""

    at: float
    key: str
    work_s: float
    status: int = 0
    latency_s: float = float("inf")


def calls_of(keys, rate, start, end, work_s, seed=1):
    """Poisson arrivals, which do not slow down when the backend does."""
    rng, at, calls = random.Random(f"{seed} {keys} {start}"), start, []
    while (at := at + rng.expovariate(rate)) < end:
        calls.append(Call(at, rng.choice(keys), work_s))
    return calls


def crowd(rate, start, end, work_s=0.02):
    """Four light clients ask for 12 a second in all, and three heavy ones for the rest."""
    light = calls_of([f"light-{n}" for n in range(4)], 12, start, end, work_s)
    return light + calls_of([f"heavy-{n}" for n in range(3)], rate - 12, start, end, work_s)


async def make(call, port, due):
    writer = None
    with contextlib.suppress(OSError, ValueError, IndexError):  # A timeout is an OSError.
        async with asyncio.timeout(due + DEADLINE_S - time.monotonic()):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            head = f"GET /{call.work_s} HTTP/1.1\r\nHost: x\r\nX-API-Key: {call.key}\r\n"
            writer.write(f"{head}Connection: close\r\n\r\n".encode())
            call.status = int((await reader.readline()).split()[1])
            call.latency_s = time.monotonic() - due
    if writer is not None:
        writer.close()


async def offer(port, calls):
    """Make each call when it is due, on a connection of its own."""
    began = time.monotonic()
    async with asyncio.TaskGroup() as group:
        for call in sorted(calls, key=lambda call: call.at):
            if (early_s := began + call.at - time.monotonic()) > 0:
                await asyncio.sleep(early_s)
            group.create_task(make(call, port, began + call.at))


async def backend(port):
    """Two workers, which take as many seconds as the path says."""
    workers = asyncio.Semaphore(2)

    async def serve(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            head = await reader.readuntil(b"\r\n\r\n")
            async with workers:
                await asyncio.sleep(float(head.split()[1][1:]))
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")

    server = await asyncio.start_server(serve, "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


def wait_until_serving(port):
    """The gate's port opens before its worker runs, and calls would pile up meanwhile."""
    call = Call(0, "light-0", 0.02)
    for _ in range(30):
        if call.status != 200:
            asyncio.run(offer(port, [call]))


def show(title, port):
    wait_until_serving(port)
    print(f"\n{title}\n\n  Second  Light clients served  Answered in time", flush=True)
    calls = crowd(60, 0, 1) + crowd(300, 1, SECONDS)
    asyncio.run(offer(port, calls))
    for second in range(SECONDS):
        sent = [call for call in calls if second <= call.at < second + 1]
        served = sum(e.status == 200 and int(e.at + e.latency_s) == second for e in calls)
        light = [call.status == 200 for call in sent if call.key.startswith("light")]
        share, bar = sum(light) / len(light), "#" * (served // 4)
        print(f"  {second + 1:6}  {share:20.0%}  {served:3} of {len(sent):3}  {bar}")


def main():
    from demo import free_port, running

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print("The backend serves 100 requests a second, and callers give up after one second.")
    print("From the second second on, three heavy clients raise the load to 300.")
    with running(port := free_port(8000), __file__, str(port)):
        show("With no protection:", port)
    with tempfile.TemporaryDirectory() as directory:
        os.environ["LIMITGATE_RUNTIME_DIR"] = directory
        (file := Path(directory, "policies.json")).write_text(json.dumps({"policies": [POLICY]}))
        port, gate = free_port(8000), free_port(8080)
        options = f"--upstream=http://127.0.0.1:{port} --listen=:{gate} --admin=off --workers=1"
        with (
            running(port, __file__, str(port)),
            running(gate, "-m", "limitgate", "serve", file, *options.split()),
        ):
            show(f"Behind the gate, with {json.dumps(POLICY)}:", gate)


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(backend(int(sys.argv[1]))) if sys.argv[1:] else main()
