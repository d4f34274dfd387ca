"""A user's program, which `freeze.py` ran on release 0.2.0 and the tests run on today's code.

    python program.py STORE write|read|pay

`write` uses up some of every limit, and `read` prints how much of each is left. `pay` does that
once Redis has what it missed in an outage. The program uses only what that release's docs promise.
"""

import asyncio
import builtins
import fcntl
import gzip
import hashlib
import io
import json
import os
import shutil
import sys
import time
from pathlib import Path

import django
import fastapi
import flask
from django.conf import settings
from django.http import HttpResponse
from django.test import Client, override_settings
from django.urls import path
from starlette.testclient import TestClient

import limitgate.django
import limitgate.fastapi
import limitgate.flask
from limitgate import Limiter, Policy, asgi, wsgi
from limitgate.testing import FakeClock

FROZEN = Path(__file__).with_name("0.2.0")
#: When the release wrote. It is far ahead, so that nothing expires.
THEN = 4_000_000_000
RATE, CAPACITY = "10/3650d", 500
RATES = ["fixed-window", "sliding-window", "token-bucket", "leaky-bucket"]
POLICIES = [
    *({"name": each, "limit": 10, "window": "3650d", "algorithm": each} for each in RATES[:3]),
    {"name": RATES[3], "limit": 10, "window": "3650d", "algorithm": RATES[3], "burst": 9},
    {"name": "concurrency", "limit": 10, "window": "3650d", "algorithm": "concurrency"},
    {"name": "calendar", "limit": 10, "window": "1 month", "calendar": "UTC"},
    {"name": "banning", "limit": 1, "window": 60, "ban": "3650d"},
]
if sys.argv[1] in ("default", "policy-file", "outage"):  # These cannot go by a fake clock.
    POLICIES = [each for each in POLICIES if "calendar" not in each]
COUNTING = [each["name"] for each in POLICIES[:-1]]

# A path and a mount that are the same wherever this runs, as both are part of a table's name.
FILE = "/proc/self/cwd/policies.json"
MOUNTS = b"1 0 8:1 / / rw - ext4 /dev/sda1 rw\n"
SOCKET_URL = "redis+unix:///proc/self/cwd/redis.sock"
URLS = {
    "default": None,
    "policy-file": None,
    "shm": "shm://app",
    "disk": f"file://{os.getcwd()}/disk",
    "redis": SOCKET_URL,
    "outage": SOCKET_URL,
}


def tables(store):
    """Where the release kept each shared file of a store, by the name of its frozen copy."""

    def named(identity):
        digest = hashlib.sha256(identity.encode()).hexdigest()[:24]
        return Path(os.environ["LIMITGATE_RUNTIME_DIR"], f"limitgate2-{os.geteuid()}-{digest}")

    started = Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19]
    server = f"{os.stat('/proc/self/ns/pid').st_ino} {os.getpid()} {started}"
    return {
        "default": {"default": named(f"counters server {server}   {CAPACITY}")},
        "policy-file": {
            "policy-file": named(f"counters file {FILE} 8:1  "),
            "published": named(f"policies {FILE} 8:1  "),
        },
        "shm": {"shm": named("counters shm://app")},
        "disk": {"disk": Path("disk/counters-2")},
        "redis": {},
        "outage": {"outage": named(f"counters copies {SOCKET_URL}")},
    }[store]


def restore(store):
    for name, table in tables(store).items():
        table.parent.mkdir(exist_ok=True)
        table.write_bytes(gzip.decompress((FROZEN / f"{name}.gz").read_bytes()))
        if name in ("default", "published"):  # These last only while an old worker has them.
            fcntl.flock(os.open(table, os.O_RDWR), fcntl.LOCK_SH)


def save(store):
    for name, table in tables(store).items():
        with table.open("rb") as source, gzip.GzipFile(FROZEN / f"{name}.gz", "wb", mtime=0) as to:
            shutil.copyfileobj(source, to)


def open_with_fixed_mounts(file, *arguments, **options):
    is_mounts = file == "/proc/self/mountinfo"
    return io.BytesIO(MOUNTS) if is_mounts else real_open(file, *arguments, **options)


def policies_limiter(store, options):
    if store == "policy-file":
        Path(FILE).write_text(json.dumps({"capacity": CAPACITY, "policies": POLICIES}))
        return Limiter.from_file(FILE)
    return Limiter([Policy(**each) for each in POLICIES], **options)


def use_policies(limiter):
    for name in COUNTING:
        for key in range(1, 4):
            limiter.hit(key, name, cost=key)
    limiter.hit("guesser", "banning", cost=2)
    limiter.ban("abuser", "3650d", "fixed-window")


def left_of_policies(limiter):
    left = {name: [limiter.peek(key, name).remaining for key in range(1, 5)] for name in COUNTING}
    banned = limiter.peek("guesser", "banning"), limiter.peek("abuser", "fixed-window")
    return left | {"banned": [each.retry_after > 3600 * 86_400 for each in banned]}


def asked(client, target="/items/7"):
    headers = {"X-Key": "k"}
    return lambda: int(client.get(target, headers=headers).headers["X-RateLimit-Remaining"])


def in_fastapi(*limits, **middleware):
    app = fastapi.FastAPI()
    app.get("/items/{item}", dependencies=list(map(fastapi.Depends, limits)))(lambda item: "")
    if middleware:
        app.add_middleware(asgi.RateLimitMiddleware, **middleware)
    return asked(TestClient(app, client=("203.0.113.7", 1)))


def in_flask(*limits, default=None, blueprint=None, **middleware):
    def view(item):
        return ""

    app, items = flask.Flask(__name__), flask.Blueprint("items", __name__)
    for limit in limits:
        view = limit(view)
    (items if blueprint else app).route("/items/<int:item>")(view)
    if blueprint:
        app.register_blueprint(blueprint(items))
    if default:
        default(app)
    if middleware:
        app.wsgi_app = wsgi.RateLimitMiddleware(app.wsgi_app, **middleware)
    return asked(app.test_client())


def in_django(pattern, **configured):
    urls = type("Urls", (), {"urlpatterns": [pattern]})

    def ask():
        with override_settings(ROOT_URLCONF=urls, **configured):
            return asked(Client())()

    return ask


def plain_view(request, item):
    return HttpResponse()


def named_limits(options):
    """Each of these makes one request, and gives what is left."""
    direct = Limiter(RATE, name="direct", **options)
    spaced = Limiter(RATE, name="My API", namespace="Shop", **options)
    several = Limiter(f"{RATE}; 20/3000d", name="several", **options)
    short = {"limit": 10, "window": "3650d", **options}
    return {
        "named rate": lambda: direct.hit("k").remaining,
        "namespace": lambda: spaced.hit(("k", 1)).remaining,
        "named rates": lambda: several.hit("k").remaining,
        "named asgi": in_fastapi(name="asgi", **short),
        "named wsgi": in_flask(name="wsgi", **short),
        "named fastapi": in_fastapi(limitgate.fastapi.RateLimit(RATE, name="fastapi", **options)),
        "named flask": in_flask(limitgate.flask.rate_limit(RATE, name="flask", **options)),
        "named django": in_django(
            path(
                "items/<item>", limitgate.django.rate_limit(RATE, name="dj", **options)(plain_view)
            )
        ),
    }


def unnamed_limits(options):
    from ninja import NinjaAPI
    from rest_framework.response import Response
    from rest_framework.views import APIView

    from limitgate import drf, ninja

    class Items(APIView):
        authentication_classes = ()
        throttle_classes = (drf.Throttle(RATE, **options),)

        def get(self, request, item):
            return Response()

    class DrfAnonymous(drf.AnonRateThrottle):
        rate = "10/day"

    class Scoped(Items):
        throttle_classes = (DrfAnonymous,)

    api = NinjaAPI(urls_namespace="route")
    api.get("/items/{item}", throttle=ninja.Throttle(RATE, **options))(plain_view)
    anonymous = NinjaAPI(urls_namespace="anonymous", throttle=ninja.AnonRateThrottle("10/h"))
    anonymous.get("/items/{item}")(lambda request, item: "")

    rate = Limiter(RATE, **options)
    rates = Limiter("10/3001d; 20/3002d", algorithm="sliding-window", **options)
    dependency, decorator = limitgate.fastapi.RateLimit, limitgate.flask.rate_limit
    by_key = {"key": "header:X-Key", **options}
    covering = {"path": "/items", "methods": ["GET"], "when": {"header:X-Key": ["k"]}}
    return {
        "rate": lambda: rate.hit("k").remaining,
        "rates": lambda: asyncio.run(rates.ahit("k")).remaining,
        "asgi": in_fastapi(limit=10, window="3003d", **options),
        "asgi, covering": in_fastapi(limit=10, window="3650d", **covering, **by_key),
        "wsgi": in_flask(limit=10, window="3004d", **by_key),
        "django": in_django(
            path("items/<item>", plain_view),
            MIDDLEWARE=["limitgate.django.RateLimitMiddleware"],
            LIMITGATE={"limit": 10, "window": "3005d", **options},
        ),
        "fastapi route": in_fastapi(dependency(RATE, **options)),
        "fastapi route, twice": in_fastapi(
            dependency("10/3006d", **options), dependency("10/3006d", **by_key)
        ),
        "flask route": in_flask(decorator(RATE, **options)),
        "flask route, by a function": in_flask(decorator("10/3010d", key=lambda _: "k", **options)),
        "flask blueprint": in_flask(blueprint=decorator("10/3007d", **options)),
        "flask default": in_flask(default=decorator("10/3008d", default=True, **options)),
        "django route": in_django(
            path("items/<item>", limitgate.django.rate_limit("10/3009d", **options)(plain_view))
        ),
        "drf route": in_django(path("items/<item>", Items.as_view())),
        "drf anonymous": in_django(path("items/<item>", Scoped.as_view()), LIMITGATE=options),
        "ninja route": in_django(path("", api.urls)),
        "ninja anonymous": in_django(path("", anonymous.urls), LIMITGATE=options),
    }


def main(store, action):
    options = {"capacity": CAPACITY, "store_timeout": 10}
    if URLS[store]:
        options["store"] = URLS[store]
    clock = {"clock": FakeClock(THEN)} if store in ("shm", "disk", "redis") else {}
    if action != "write":
        restore(store)
    elif store != "redis":  # Redis has a clock of its own.
        time.time_ns = lambda: THEN * 10**9

    limiter = policies_limiter(store, options | clock)
    requests = {}
    if store in ("default", "shm", "redis"):
        requests |= named_limits(options)
    if store in ("shm", "redis"):
        requests |= unnamed_limits(options)

    if action == "write":
        use_policies(limiter)
        for request in [*requests.values()] * 3:
            request()
        if store == "policy-file":
            limiter.reload()
        return save(store)

    if action == "pay":  # Another host, with no copies, sees only what has reached Redis.
        payer, limiter = limiter, policies_limiter(store, options | {"clock": time.time})
        deadline = time.monotonic() + 20
        while left_of_policies(payer) != left_of_policies(limiter) and time.monotonic() < deadline:
            time.sleep(0.05)

    left = {"policies": left_of_policies(limiter)}
    left["requests"] = {name: request() for name, request in requests.items()}
    if store == "policy-file":
        left["next version"] = limiter.reload()
    print(json.dumps(left))


if __name__ == "__main__":
    real_open, builtins.open = builtins.open, open_with_fixed_mounts
    settings.configure(
        ALLOWED_HOSTS=["*"], INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"]
    )
    django.setup()
    main(*sys.argv[1:])
