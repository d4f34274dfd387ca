"""Decisions on a Redis on this host, beside `limits` and throttled-py."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Iterator

import limits
import limits.aio.storage
import limits.aio.strategies
import limits.storage
import limits.strategies
import throttled

from benchmarks import decisions
from benchmarks.calling import LOOP
from benchmarks.decisions import ALGORITHMS, PLENTY
from benchmarks.harness import Batch, Row, micros, p99, race
from limitgate import Limiter
from tests.support.redis import Redis, cluster, cluster_url

STRICT = {"on_store_error": "deny", "store_timeout": 10}
KEYS = [f"user-{number}" for number in range(10_000)]


def in_flight(count: int, hit: Callable[[str], Awaitable[object]]) -> Batch:
    keys = itertools.cycle(KEYS)

    async def client(share: int) -> None:
        for key in itertools.islice(keys, share):
            assert await hit(key)

    async def clients(size: int) -> None:
        await asyncio.gather(*(client((size + number) // count) for number in range(count)))

    return lambda size: LOOP.run_until_complete(clients(size))


def in_turn(hit: Callable[[str], object]) -> Batch:
    keys = itertools.cycle(KEYS)

    def batch(size: int) -> None:
        for key in itertools.islice(keys, size):
            assert hit(key)

    return batch


def per_second(microseconds: float) -> str:
    return f"{1e6 / microseconds:,.0f}/s"


def server_time(servers: list[Redis], batch: Batch, size: int = 20_000) -> str:
    def used_s() -> float:
        infos = [server.client.info("cpu") for server in servers]
        return sum(info["used_cpu_user"] + info["used_cpu_sys"] for info in infos)

    before = used_s()
    batch(size)
    return micros((used_s() - before) / size * 1e6)


def run() -> Iterator[Row]:
    with Redis() as server:
        for algorithm in ALGORITHMS:
            rate = f"{PLENTY}/minute"
            peer = decisions.peer(algorithm, PLENTY, throttled.store.RedisStore(server=server.url))
            remote = Limiter(rate, algorithm=algorithm, name="remote", store=server.url, **STRICT)
            local = Limiter(rate, algorithm=algorithm, name="local")
            batches = {
                "ours": decisions.ours(remote, itertools.cycle(KEYS)),
                "peer": decisions.theirs(peer, itertools.cycle(KEYS)),
                "shared": decisions.ours(local, itertools.cycle(KEYS)),
            }
            for batch in batches.values():
                batch(len(KEYS))  # A key's first request costs the peer a second round trip.
            time = race(batches)
            ours, theirs, shared = (micros(time[name], p99(batches[name])) for name in batches)
            ratio = time["peer"] / time["ours"]
            yield Row(f"One at a time, {algorithm} (throttled-py)", ours, theirs, ratio, 1.3, 1.5)
            ratio = time["peer"] / time["shared"]
            yield Row(f"Our shared memory against that, {algorithm}", shared, theirs, ratio, 20, 35)

        limiter = Limiter(f"{PLENTY}/minute", name="async", store=server.url, **STRICT)
        storage = limits.aio.storage.RedisStorage(f"async+{server.url}", implementation="redispy")
        strategy = limits.aio.strategies.FixedWindowRateLimiter(storage)
        item = limits.RateLimitItemPerMinute(PLENTY)
        sync = limits.strategies.FixedWindowRateLimiter(limits.storage.RedisStorage(server.url))
        batches = {"ours": in_turn(limiter.hit), "peer": in_turn(lambda key: sync.hit(item, key))}
        ours, peer = race(batches).values()
        yield Row("One at a time (`limits`)", micros(ours), micros(peer), peer / ours, 1.3)
        for count, must, aim in ((1, 1, 1.3), (64, 7, 12)):
            batches = {
                "ours": in_flight(count, limiter.ahit),
                "peer": in_flight(count, lambda key: strategy.hit(item, key)),
            }
            ours, peer = race(batches, least=20 * count).values()
            name = f"Async, {count} in flight (`limits`)"
            yield Row(name, per_second(ours), per_second(peer), peer / ours, must, aim)
        one_by_one = decisions.ours(limiter, itertools.cycle(KEYS))
        yield Row("Redis's CPU a decision, one at a time", server_time([server], one_by_one))
        yield Row("Redis's CPU a decision, 64 in flight", server_time([server], batches["ours"]))
        server.do("FLUSHALL")
        before = server.client.info("memory")["used_memory"]
        one_by_one(len(KEYS))
        size = (server.client.info("memory")["used_memory"] - before) / len(KEYS)
        yield Row("Redis's memory for a counter", f"{size:.0f} bytes")

    with cluster() as nodes:
        batch = in_flight(64, Limiter(f"{PLENTY}/minute", store=cluster_url(nodes), **STRICT).ahit)
        yield Row("Cluster of three, 64 in flight", per_second(race({"": batch}, least=1280)[""]))
        yield Row("Its CPU a decision, over all shards", server_time(nodes, batch))
