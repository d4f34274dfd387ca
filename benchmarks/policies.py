"""The ASGI middleware around an app that does nothing, as the policies grow in number."""

import random
from collections.abc import Iterator
from typing import Any

from benchmarks import calling
from benchmarks.calling import Visit
from benchmarks.decisions import PLENTY
from benchmarks.harness import Batch, Row, added, micros
from limitgate import Limiter, Policy
from limitgate.asgi import RateLimitMiddleware


async def app(scope: Any, receive: Any, send: Any) -> None:
    await send(
        {"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"0")]}
    )
    await send({"type": "http.response.body"})


def warmed(limiter: Limiter, visits: list[Visit]) -> Batch:
    """A policy's first request in a process finds its place in the table, which is slow."""
    (made := calling.asgi(RateLimitMiddleware(app, limiter=limiter), visits))(5000)
    return made


def batch(count: int, matching: int, repeats: bool) -> Batch:
    """Requests go to every policy's path in turn. Four of five matching policies cover them all."""
    paths = [f"/api/v1/kind{number}" for number in range(count - matching + 1)]
    policies = [Policy(path, PLENTY, 60, path=path) for path in paths]
    policies += [Policy(f"wide{number}", PLENTY, 60, path="/api") for number in range(matching - 1)]
    generator = random.Random(1)
    visits = [
        Visit(generator.choice(paths) + ("" if repeats else f"/{number}"))
        for number in range(20_000)
    ]
    return warmed(Limiter(policies), visits)


def limiter_with(kind: str, count: int) -> Limiter:
    numbers, wide = range(count), Policy("all", PLENTY, 60)
    if kind == "patterns":
        return Limiter([Policy(f"p{n}", PLENTY, 60, path=f"/orgs/*/kind{n}") for n in numbers])
    if kind == "hosts":
        return Limiter([Policy(f"p{n}", PLENTY, 60, host=f"*.site{n}.test") for n in numbers])
    if kind == "exemptions":
        return Limiter(wide, exempt=[f"/orgs/*/free{n}" for n in numbers])
    tiered = Policy("all", PLENTY, 60, tiers={f"t{n}": {"limit": PLENTY} for n in numbers})
    return Limiter(tiered, tiers={f"t{n}": {"header:X-Key": f"k{n}"} for n in numbers})


def spread_over(kind: str, count: int) -> Batch:
    """Requests go to every pattern, host or tier in turn, on paths that never repeat."""
    visits = []
    for number in range(20_000):
        n = number % count
        headers = [("host", f"www.site{n}.test"), ("x-key", f"k{n}")]
        visits.append(Visit(f"/orgs/{number}/kind{n}", headers=headers))
    return warmed(limiter_with(kind, count), visits)


def run() -> Iterator[Row]:
    for repeats, title in ((True, ""), (False, ", paths that never repeat")):
        shapes = [(1, 1), (10, 1), (1000, 1), (10, 5), (1000, 5)]
        batches: dict[Any, Batch] = {shape: batch(*shape, repeats) for shape in shapes}
        cost = added({"bare": calling.asgi(app, [Visit()] * 20_000, limited=False)} | batches)
        for count, matching in shapes[1:]:
            time, single = cost[count, matching], cost[1, 1]
            targets = (1.5, 1.1) if (count, matching) == (1000, 1) else (None, None)
            name = f"{count:,} policies, {matching} matching{title}; against one policy"
            yield Row(name, micros(time), micros(single), time / single, *targets, at_most=True)
    for kind in ("patterns", "hosts", "tiers", "exemptions"):
        batches = {count: spread_over(kind, count) for count in (1, 1000)}
        cost = added({"bare": calling.asgi(app, [Visit()] * 20_000, limited=False)} | batches)
        time, single = cost[1000], cost[1]
        name = f"1,000 {kind}; against one"
        yield Row(name, micros(time), micros(single), time / single, 1.5, None, at_most=True)
