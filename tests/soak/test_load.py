"""The gate under 2,000 connections, with reloads and ten times more keys than its capacity."""

import asyncio
import collections
import os
import random
import resource
import time

import uvloop

from tests.support.gates import Gate, memory_kb, write_policies
from tests.support.nginx import nginx
from tests.support.servers import free_port

SECONDS = float(os.environ.get("SOAK_SECONDS", 600))
CONNECTIONS, CAPACITY = 2000, 10_000


async def client(port, seed, deadline, statuses):
    """Sends until the deadline, and reconnects now and then."""
    generator = random.Random(seed)
    while time.monotonic() < deadline:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for _ in range(generator.randrange(1, 400)):
            key, item = (
                generator.randrange(10 * CAPACITY) if seed % 10 else seed,
                generator.getrandbits(40),
            )
            writer.write(b"GET /api/%d HTTP/1.1\r\nHost: x\r\nX-Key: %d\r\n\r\n" % (item, key))
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(head.partition(b"Content-Length: ")[2].split()[0]))
            statuses[int(head[9:12])] += 1
            if time.monotonic() > deadline:
                break
        writer.close()


async def watch(gate, deadline, samples):
    """Reloads every two seconds, and notes the memory and descriptors of the whole gate."""
    while time.monotonic() < deadline - 2:
        policy = {
            "key": "header:X-Key",
            "path": "/api",
            "limit": 20 + len(samples) % 2,
            "window": 60,
        }
        write_policies(gate.file, policy, capacity=CAPACITY, store_timeout=10)
        assert (await asyncio.to_thread(gate.reload)).status == 200
        pids = [gate.pid, *gate.children()]
        descriptors = sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids)
        samples.append((sum(map(memory_kb, pids)), descriptors))
        await asyncio.sleep(2)


def test_memory_and_descriptors_stay_flat_and_the_metrics_add_up(tmp_path):
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    port, statuses, samples = free_port(), collections.Counter(), []
    file = write_policies(tmp_path / "p.json", {}, capacity=CAPACITY, store_timeout=10)
    site = f'server {{ listen 127.0.0.1:{port} backlog=4096; return 200 "ok"; }}'
    with (
        nginx(tmp_path, port, site),
        Gate(file, "--upstream", f"http://127.0.0.1:{port}", workers=2) as gate,
    ):

        async def load():
            deadline = time.monotonic() + SECONDS
            clients = [client(gate.port, seed, deadline, statuses) for seed in range(CONNECTIONS)]
            await asyncio.gather(watch(gate, deadline, samples), *clients)

        workers = gate.children()
        uvloop.run(load())
        counted = {200: gate.requests("p0", "allowed"), 429: gate.requests("p0", "limited")}
        evictions = gate.metrics()["evictions_total"]
        assert gate.children() == workers
    quarter = len(samples) // 4
    early, late = (
        list(map(max, zip(*part, strict=True)))
        for part in (samples[quarter : 2 * quarter], samples[-quarter:])
    )
    print(
        f"\n{dict(statuses)}, {len(samples)} reloads, {evictions} evictions;",
        f"kB and descriptors: {early} then {late}",
    )
    assert statuses == counted
    assert evictions > CAPACITY
    assert late[0] <= early[0] * 1.05
    assert late[1] <= early[1] * 1.1
