"""What each feature adds through each adapter, on small input and then on ten times as much.

Small is a browser's request with a token, and lists of 10 values. Large has ten times the headers,
cookies, arguments, claims and path segments, and lists of 100. The peer counts by address, and the
ratio is for small input. For the gate, the figures are a request's whole processor time.
"""

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jwt

from benchmarks import adapters, calling
from benchmarks.calling import BROWSER, Visit
from benchmarks.decisions import PLENTY
from benchmarks.harness import Row, added, race
from benchmarks.proxies import Bench, wrk
from limitgate import Limiter, Policy

SCALES = (1, 10)
FAIR_SHARE = "`fair-share`"
SECRET = "a secret that is long enough for HS256"


def visit(number: int, scale: int) -> Visit:
    claims = {"sub": f"user-{number}", "iss": "https://id0.example"}
    claims |= {f"c{n}": n for n in range(8 * scale)}
    cookies = [f"c{n}={'a' * 20}" for n in range(5 * scale)]
    headers = [line for line in BROWSER if line[0] != "cookie"]
    headers += [(f"x-extra-{n}", "a" * 20) for n in range(14 * (scale - 1))]
    headers += [
        ("cookie", "; ".join([*cookies, f"session=s{number}"])),
        ("authorization", f"Bearer {jwt.encode(claims, SECRET)}"),
        ("x-api-key", f"key-{number}"),
    ]
    query = "&".join([*(f"a{n}=1" for n in range(3 * scale)), f"key=k{number}"])
    path = f"/open/org{number}/export" + "/part" * (3 * scale - 3)
    return Visit(path, f"198.18.{number // 256}.{number % 256}", headers, query)


def features(scale: int) -> Iterator[tuple[str, dict[str, Any], dict[str, Any]]]:
    """A name, the fields of the policy that counts, and settings."""
    listed = range(10 * scale)
    yield "A plain policy", {}, {}
    yield "`leaky-bucket`", {"algorithm": "leaky-bucket", "burst": PLENTY}, {}
    yield "`max_wait`, with no wait", {"algorithm": "token-bucket", "max_wait": 1}, {}
    yield "`calendar`", {"calendar": "Europe/Berlin"}, {}
    billing = {"window": "1 month", "calendar": "Europe/Berlin", "anchor": "2026-01-15T13:40"}
    yield "`anchor`", billing, {"store": f"shm://anchor-{scale}"}
    yield "`concurrency`", {"algorithm": "concurrency"}, {}
    yield "`concurrency` with `max_wait`", {"algorithm": "concurrency", "max_wait": 1}, {}
    yield FAIR_SHARE, {"algorithm": "fair-share", "limit": None, "window": None}, {}
    yield "`count` and `ban`", {"count": [401], "ban": 60}, {}
    yield "`file://`", {}, {"store": f"file://{os.environ['LIMITGATE_RUNTIME_DIR']}/{scale}"}
    yield "A header as the key", {"key": "header:X-API-Key"}, {}
    yield "A cookie as the key", {"key": "cookie:session"}, {}
    yield "An argument as the key", {"key": "arg:key"}, {}
    yield "`param:` as the key", {"path": "/open/{org}/export", "key": "param:org"}, {}
    yield "`claim:` as the key", {"key": "claim:sub"}, {"jwt": {"secret": SECRET}}
    issuers = [{"secret": SECRET, "issuer": f"https://id{n}.example"} for n in range(2 * scale)]
    yield "`claim:`, with a list in `jwt`", {"key": "claim:sub"}, {"jwt": issuers[::-1]}
    agents = [*(f"bot{n}/*" for n in listed), "Mozilla/*"]
    yield "`when`", {"when": {"header:User-Agent": agents}}, {}
    yield "`unless`", {"unless": {"ip": [f"10.{n}.0.0/16" for n in listed]}}, {}
    others = [{"name": f"p{n}", "path": "/open", "limit": 1, "window": 60} for n in range(scale)]
    yield "`replaces`", {"replaces": [each["name"] for each in others]}, {"policies": others}
    members = {"pro": {"header:X-API-Key": [f"key-{n}" for n in listed]}}
    yield "`tiers`", {"tiers": {"pro": {"limit": 2 * PLENTY}}}, {"tiers": members}
    yield "`deny`", {}, {"deny": {"ip": [f"10.{n}.0.0/16" for n in listed]}}
    yield "`ietf` headers", {}, {"headers": ["x-ratelimit", "ietf"]}
    yield "`openai` headers", {}, {"headers": ["x-ratelimit", "openai"]}


def files(scale: int) -> dict[str, Path]:
    written = {}
    for number, (name, fields, settings) in enumerate(features(scale)):
        policy = {"name": "open", "limit": PLENTY, "window": 3600} | fields
        policies = [policy, *settings.get("policies", ())]
        path = written[name] = Path(os.environ["LIMITGATE_RUNTIME_DIR"], f"{number}-{scale}.json")
        path.write_text(json.dumps(settings | {"policies": policies}))
    return written


def rows(adapter: str, costs: list[dict[str, float]]) -> Iterator[Row]:
    def shown(name: str) -> str:
        return ", then ".join(f"{each[name]:.3g}" for each in costs) + " µs"

    for name in [each for each in costs[0] if each != "peer"]:
        ratio = costs[0]["peer"] / costs[0][name]
        yield Row(f"{adapter}: {name}", shown(name), shown("peer"), ratio)


def through_apps() -> Iterator[Row]:
    visits = {scale: [visit(number, scale) for number in range(200)] for scale in SCALES}
    limiters = {
        scale: {name: Limiter.from_file(path) for name, path in files(scale).items()}
        for scale in SCALES
    }
    for name, adapter in adapters.all_adapters().items():
        costs = []
        for scale in SCALES:
            batches = {
                feature: adapter.call(adapter.under(limiter), visits[scale], feature != FAIR_SHARE)
                for feature, limiter in limiters[scale].items()
                if feature != FAIR_SHARE or not adapter.is_route_limit
            }
            batches["bare"] = adapter.call(adapter.bare, visits[scale], limited=False)
            batches["peer"] = adapter.call(
                adapter.peer, visits[scale], limited=adapter.peer_has_headers
            )
            costs.append(added(batches))
        yield from rows(name, costs)


def through_the_gate() -> Iterator[Row]:
    costs = []
    with contextlib.ExitStack() as stack:
        bench = Bench(stack)
        peer = bench.peer()
        for scale in SCALES:
            sent = visit(0, scale)
            arguments = [f"{sent.path}?{sent.query}"]
            for header, value in sent.headers:  # wrk adds a Host unless it finds that spelling.
                arguments += "-H", f"{header.title()}: {value}"
            costs.append({"peer": wrk(peer, *arguments).cpu_us})
            for name, path in files(scale).items():
                with bench.gate_on(path) as gate:
                    costs[-1][name] = wrk(gate, *arguments).cpu_us
    yield from rows("The gate", costs)


def from_code() -> Iterator[Row]:
    """Over 3 policies, and then over 30."""

    def settled(limiter: Limiter, keys: dict[str, str]) -> object:
        with limiter.reserve(keys, cost=dict.fromkeys(keys, 9)) as hold:
            hold.settle(dict.fromkeys(keys, 1))
        return hold.decision

    calls: dict[str, Callable[[Limiter, dict[str, str]], object]] = {
        "`hit` with a dict of keys": Limiter.hit,
        "`hit` with `limit=`": lambda limiter, keys: limiter.hit(keys, limit=2 * PLENTY),
        "`reserve` and `settle` by policy": settled,
        "`usage`": Limiter.usage,
        "`acquire`, with no wait": Limiter.acquire,
    }
    costs = []
    for scale in SCALES:
        keys = {f"p{number}": f"key-{number}" for number in range(3 * scale)}
        limiter = Limiter([Policy(name, PLENTY, 3600, key="manual") for name in keys])
        batches = {name: calling.repeated(call, limiter, keys) for name, call in calls.items()}
        batches["`pace`, with no wait"] = calling.repeated(limiter.pace(keys)(lambda: True))
        policies = [Policy(name, PLENTY, 3600, key="manual", calendar="UTC") for name in keys]
        anchored = partial(Limiter(policies, namespace="anchored").hit, anchor="2026-01-15T13:40")
        batches["`hit` with `anchor=`"] = calling.repeated(anchored, keys)
        costs.append(race(batches))
    for name in costs[0]:
        yield Row(f"Code: {name}", ", then ".join(f"{each[name]:.3g}" for each in costs) + " µs")


def run() -> Iterator[Row]:
    yield from through_apps()
    yield from through_the_gate()
    yield from from_code()
