"""Input for mypy, never run. It must reject each line marked with an error code, and no other."""

import dataclasses
from datetime import timedelta

from fastapi import FastAPI
from flask import Flask

from limitgate import Limiter, Policy, Request, asgi, django, fastapi, flask, wsgi

api, site = FastAPI(), Flask(__name__).wsgi_app


def user(request: Request) -> str | None:
    return request.header("x-user")


async def weight(request: Request) -> int:
    return len(request.path)


def of_text(text: str) -> str:
    return text


def misreading(request: Request) -> object:
    return request.haeder("x-user")  # error: attr-defined


policy = Policy("p", 5, timedelta(minutes=1), ["/a"], key=user, cost=weight, mode="shadow")
Policy("p", 5, "1m", path=policy.path, key=policy.key, count=policy.count, tiers=policy.tiers)
Policy("p", 5, 60, key=["ip", "path"], count=[401, "5xx"], tiers={"pro": {"limit": 9}})
Policy(limit=5, window="1m")  # error: call-arg
Policy("p", "many", "1m")  # error: arg-type
Policy("p", 5, "1m", brust=1)  # error: call-arg
Policy("p", 5, "1m", algorithm="leaky")  # error: arg-type
Policy("p", 5, "1m", mode="shadwo")  # error: arg-type
Policy("p", 5, "1m", key=of_text)  # error: arg-type
Policy("p", 5, "1m", cost=user)  # error: arg-type
Policy("p", 5, "1m", tier="pro")  # error: arg-type
Policy("p", 5, "1m", key=lambda request: request.haeder("x"))  # error: attr-defined
policy.limit = 6  # error: misc
policy.window.upper()  # error: attr-defined
dataclasses.replace(policy, limit=6, window="1h")
dataclasses.replace(policy, limit="many")  # error: arg-type
dataclasses.replace(policy, limt=6)  # error: call-arg

limiter = Limiter([policy], store="shm://a", headers=["ietf"], tiers={"pro": {"ip": "::1"}})
Limiter("5/minute", algorithm="token-bucket", key=user, on_store_error="deny", clock=lambda: 0.0)
Limiter("5/minute", stroe="shm://a")  # error: call-arg
Limiter("5/minute", limit=100)  # error: call-arg
Limiter("5/minute", algorithm="leaky")  # error: arg-type
Limiter("5/minute", on_store_error="ignore")  # error: arg-type
Limiter("5/minute", key=lambda request: request.haeder("x"))  # error: attr-defined
Limiter.from_file("p.json", headers="ietf", trusted_proxies=["10.0.0.0/8"])
Limiter.from_file("p.json", stroe="shm://a")  # error: call-arg
Limiter.from_file("p.json", algorithm="token-bucket")  # error: call-arg
Limiter.from_file("p.json", headers="itef")  # error: arg-type
limiter.hit("k", cost=2).remaining.bit_length()
limiter.hit("k", cost="two")  # error: arg-type
print(limiter.hit("k").remainig)  # error: attr-defined
limiter.plan()  # error: attr-defined

asgi.RateLimitMiddleware(api, limit=5, window="1m", key=user, cost=weight, tier=user)
asgi.RateLimitMiddleware(api, limiter=limiter, skip=lambda request: request.path == "/")
asgi.RateLimitMiddleware(api, stroe="shm://a")  # error: call-arg
asgi.RateLimitMiddleware(api, limit="many")  # error: arg-type
asgi.RateLimitMiddleware(api, mode="shadwo")  # error: arg-type
asgi.RateLimitMiddleware(api, key=lambda request: request.haeder("x"))  # error: attr-defined
asgi.RateLimitMiddleware(api, skip=lambda request: request.pth == "/")  # error: attr-defined

api.add_middleware(asgi.RateLimitMiddleware, limit=5, window="1m", key=user)
api.add_middleware(asgi.RateLimitMiddleware, limiter=limiter)
api.add_middleware(asgi.RateLimitMiddleware, stroe="shm://a")  # error: call-arg
api.add_middleware(asgi.RateLimitMiddleware, limit="many")  # error: arg-type
api.add_middleware(asgi.RateLimitMiddleware, algorithm="leaky")  # error: arg-type

wsgi.RateLimitMiddleware(site, limit=5, window=60, key=user, exempt="/health")
wsgi.RateLimitMiddleware(site, limt=5)  # error: call-arg
wsgi.RateLimitMiddleware(site, limit="many")  # error: arg-type
wsgi.RateLimitMiddleware(site, algorithm="leaky")  # error: arg-type
wsgi.RateLimitMiddleware(site, key=lambda request: request.haeder("x"))  # error: attr-defined

fastapi.RateLimit("5/minute", algorithm="sliding-window", cost=2, store="shm://a")
fastapi.RateLimit("5/minute", stroe="shm://a")  # error: call-arg
fastapi.RateLimit("5/minute", path="/a")  # error: call-arg
fastapi.RateLimit("5/minute", algorithm="leaky")  # error: arg-type

flask.rate_limit(limiter=limiter, policy="p", key=lambda: "k")
flask.rate_limit("5/minute", stroe="shm://a")  # error: call-arg
flask.rate_limit("5/minute", window=100)  # error: call-arg
flask.rate_limit("5/minute", mode="shadwo")  # error: arg-type

django.rate_limit("5/minute", methods=["POST"], key=lambda request: request.user.pk)
django.rate_limit("5/minute", stroe="shm://a")  # error: call-arg
django.rate_limit("5/minute", burst="many")  # error: arg-type
django.rate_limit("5/minute", algorithm="leaky")  # error: arg-type
