"""One worker of the gate under wrk, beside nginx + lua-nginx-module doing the same job."""

import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import Row
from benchmarks.proxies import Load, Server, servers, wrk

ROUNDS = 3
VARIED = ("-s", str(Path(__file__).parent / "varied.lua"))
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


def run() -> Iterator[Row]:
    with servers() as started:
        pair = {name: started[name] for name in ("ours", "peer")}
        for name, arguments, options, must, aim in [
            ("Proxied", ["/open"], {}, 0.7, 1),
            ("Refused", ["/shut"], {"refused": True}, 0.85, 1.3),
            ("Proxied, browser requests that never repeat", ["/open", *VARIED], {}, None, None),
            ("Refused, the same", ["/shut", *VARIED], {"refused": True}, None, None),
            (
                "Proxied, a new connection each",
                ["/open", "-H", "Connection: close"],
                {},
                None,
                None,
            ),
            ("Proxied, empty body", ["/open/file/0"], {}, None, None),
            ("Proxied, 100 kB body", ["/open/file/100000"], {}, None, None),
            ("Proxied, 10 MB body", ["/open/file/10000000"], {"connections": 4}, None, None),
        ]:
            ours, peer = medians(pair, *arguments, **options).values()
            yield Row(name, shown(ours), shown(peer), ours.per_second / peer.per_second, must, aim)

        judge = {"judge": started["judge"]}
        [load] = medians(judge, "/", *(word for line in ASKING for word in ("-H", line))).values()
        yield Row("Forward auth, admitting", shown(load))

        direct, *through = medians(
            {"backend": started["backend"], **pair}, "/open", connections=1
        ).values()
        added = [
            f"p50 {e.p50_us - direct.p50_us:.0f} µs, p99 {e.p99_us - direct.p99_us:.0f} µs"
            for e in through
        ]
        yield Row("Latency added, one connection", *added)
