"""The middlewares under other traffic and settings. The peers count by address, their cheapest way.

The p99 is that of the whole request.
"""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks import calling
from benchmarks.calling import BROWSER, Visit
from benchmarks.harness import Row, micros, race
from benchmarks.middleware import (
    PLENTY,
    RATES,
    SHORT_FORM,
    asgi_apps,
    fastapi_app,
    flask_app,
    row,
    wsgi_apps,
)
from limitgate import Limiter

ADAPTERS = {
    "ASGI, FastAPI": (asgi_apps, fastapi_app, calling.asgi),
    "WSGI, Flask": (wsgi_apps, flask_app, calling.wsgi),
}
ADDRESSES = [f"198.18.{number // 256}.{number % 256}" for number in range(30_000)]


def forwarded(addresses: list[str]) -> list[Visit]:
    return [Visit(peer="10.0.0.1", headers=[*BROWSER, ("x-forwarded-for", a)]) for a in addresses]


def cases() -> Iterator[tuple[str, list[Visit], Sequence[str], dict[str, Any]]]:
    clients = [Visit(peer=address) for address in ADDRESSES[:1000]]
    yield "1,000 clients", clients, RATES, SHORT_FORM
    bucket = SHORT_FORM | {"algorithm": "token-bucket"}
    yield "1,000 clients, token bucket", clients, RATES, bucket

    file = Path(os.environ["LIMITGATE_RUNTIME_DIR"], "limits.json")
    policies = [
        {"name": "all", "limit": PLENTY, "window": 60},
        {"name": "items", "limit": PLENTY, "window": 3600, "path": "/items"},
    ]
    file.write_text(json.dumps({"policies": policies}))
    rates, options = (*RATES, f"{PLENTY}/hour"), {"limiter": Limiter.from_file(file)}
    yield "1,000 clients, two limits from a file", clients, rates, options

    keyed = [Visit(headers=[*BROWSER, ("x-api-key", f"key-{n}")]) for n in range(1000)]
    yield "browsers with 1,000 API keys", keyed, RATES, SHORT_FORM | {"key": "header:X-API-Key"}
    by_function = SHORT_FORM | {"key": lambda request: request.header("x-api-key")}
    yield "the same, by a key function", keyed, RATES, by_function

    proxied = SHORT_FORM | {"trusted_proxies": "10.0.0.0/8"}
    yield "1,000 forwarded browsers", forwarded(ADDRESSES[:1000]), RATES, proxied
    yield "forwarded browsers that never repeat", forwarded(ADDRESSES), RATES, proxied
    visits = [Visit(peer=f"2001:db8:{number:x}::1") for number in range(30_000)]
    yield "IPv6 clients that never repeat", visits, RATES, SHORT_FORM

    policies[1]["key"] = "header:X-API-Key"
    file = file.with_name("varied.json")
    file.write_text(json.dumps({"policies": policies, "trusted_proxies": ["10.0.0.0/8"]}))
    visits = [
        Visit(f"/items/{n}", each.peer, [*each.headers, ("x-api-key", f"key-{n % 5000}")])
        for n, each in enumerate(forwarded(ADDRESSES))
    ]
    name = "two limits, forwarded browsers, API keys, and paths that never repeat"
    yield name, visits, rates, {"limiter": Limiter.from_file(file)}


def refusal(name: str, apps: dict[str, Any], call: Any) -> Row:
    batches = {}
    for who in ("ours", "peer"):
        call(apps[who])(1)
        batches[who] = call(apps[who], status=429)
    ours, peer = race(batches).values()
    return Row(f"{name}, a whole refusal", micros(ours), micros(peer), peer / ours)


def run() -> Iterator[Row]:
    for name, (apps, make, call) in ADAPTERS.items():
        for case, visits, rates, options in cases():
            yield row(f"{name}, {case}", apps(make, rates, **options), call, visits)
        yield refusal(name, apps(make, ["1/day"], limit=1, window="1d", name=name), call)
