"""One worker of the gate under wrk, beside nginx + lua-nginx-module doing the same job.

Ratios are of processor time for each request, since wrk and the backend share a core and can be
the limit.
"""

import contextlib
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import Row, targets
from benchmarks.proxies import Bench, Load, Server, wrk
from tests.support.redis import Redis

ROUNDS = 3
VARIED = ("-s", str(Path(__file__).parent / "varied.lua"))
PROXIED = ("/open", *VARIED)
CLOSING = ("-H", "Connection: close")
ASKING = ("X-Forwarded-Method: GET", "X-Forwarded-Uri: /open", "X-Forwarded-For: 203.0.113.7")


def medians(contenders: dict[str, Server], *arguments: str, **options: Any) -> dict[str, Load]:
    loads: dict[str, list[Load]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, server in contenders.items():
            loads[name].append(wrk(server, *arguments, **options))
    return {
        name: Load(*map(statistics.median, zip(*each, strict=True))) for name, each in loads.items()
    }


def shown(load: Load) -> str:
    return f"{load.per_second:,.0f}/s (p99 {load.p99_us / 1000:.2g} ms, {load.cpu_us:.3g} µs CPU)"


def compared(
    name: str, ours: Server, other: Server, *arguments: str, goals: Any = (), **options: Any
) -> Row:
    first, second = medians({"ours": ours, "other": other}, *arguments, **options).values()
    return Row(name, shown(first), shown(second), second.cpu_us / first.cpu_us, *goals)


def beside_nginx(bench: Bench, plain: Server) -> Iterator[Row]:
    peer = bench.peer()
    for name, arguments, options in [
        ("Proxied, browser requests that never repeat", PROXIED, {"goals": targets(1.1, 1.5)}),
        ("Refused, the same", ("/shut", *VARIED), {"goals": targets(1.3, 2), "refused": True}),
        ("Proxied, a new connection each", ("/open", *CLOSING), {"goals": targets(0.8, 1)}),
        ("Proxied, one short request", ("/open",), {}),
        ("Proxied, 100 kB body", ("/open/file/100000",), {}),
        ("Proxied, 10 MB body", ("/open/file/10000000",), {"connections": 4}),
    ]:
        yield compared(name, plain, peer, *arguments, **options)
    yield compared("Proxied, over TLS", bench.gate(tls=True), bench.peer(tls=True), *PROXIED)

    direct, *through = medians(
        {"backend": bench.backend, "ours": plain, "peer": peer}, "/open", connections=1
    ).values()
    added = [
        f"p50 {e.p50_us - direct.p50_us:.0f} µs, p99 {e.p99_us - direct.p99_us:.0f} µs"
        for e in through
    ]
    yield Row("Latency added, one connection", *added)


def beside_itself(bench: Bench, plain: Server, redis: Redis) -> Iterator[Row]:
    for name, gate in {
        "an access log": bench.gate("--access-log", bench.directory / "access.log"),
        "a cookie key": bench.gate(policy={"key": "cookie:session"}),
        "`count`": bench.gate(policy={"count": [401]}),
        "concurrency": bench.gate(policy={"algorithm": "concurrency", "limit": 1000}),
    }.items():
        yield compared(
            f"With {name}, against without", gate, plain, *PROXIED, goals=targets(0.8, 0.9)
        )
    on_redis = bench.gate(store=redis.url, on_store_error="deny", store_timeout=10)
    yield compared("On Redis, against shared memory", on_redis, plain, *PROXIED)
    refusals = {"goals": targets(0.9, 1), "refused": True}
    yield compared("The same, refused", on_redis, plain, "/shut", *VARIED, **refusals)
    yield compared("Two workers, against one", bench.gate(workers=2), plain, *PROXIED)


def run() -> Iterator[Row]:
    with Redis() as redis, contextlib.ExitStack() as stack:
        bench = Bench(stack)
        plain = bench.gate()
        yield from beside_nginx(bench, plain)
        yield from beside_itself(bench, plain, redis)
        judge = {"judge": bench.gate("--forward-auth")}
        [load] = medians(judge, "/", *(word for line in ASKING for word in ("-H", line))).values()
        yield Row("Forward auth, admitting", shown(load))
