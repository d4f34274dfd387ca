"""The types of the keyword arguments that stand for settings and for a policy's fields."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from datetime import date, timedelta, tzinfo
from typing import Any, Literal, TypedDict

from limitgate._config.http import Source
from limitgate._core.request import Request

Algorithm = Literal[
    "fixed-window", "sliding-window", "token-bucket", "leaky-bucket", "concurrency", "fair-share"
]
Mode = Literal["enforce", "shadow"]
OverallMode = Literal["enforce", "shadow", "off"]
OnStoreError = Literal["local", "allow", "deny"]
Dialect = Literal["x-ratelimit", "ietf", "draft-6", "draft-7", "openai"]

KeyFunction = Callable[[Request], object]
CostFunction = Callable[[Request], int | Awaitable[int]]
LimitFunction = Callable[[Request], int | Awaitable[int]]
TierFunction = Callable[[Request], object]

Duration = float | str | timedelta
Anchor = str | date | None
AnchorFunction = Callable[[Request], object]
Words = str | Iterable[str] | None
KeyParts = str | Iterable[str | Source] | None
Statuses = int | str | Iterable[int | str | range] | None
Cost = int | Literal["tokens"] | CostFunction | None
Clients = Mapping[str, Any] | None
Section = Mapping[Any, Any] | None


class _Settings(TypedDict, total=False):
    """The settings whose names mean the same beside policies and beside a rate."""

    version: int | None
    store: str | None
    namespace: str | None
    capacity: int | None
    on_store_error: OnStoreError | None
    store_timeout: Duration | None
    max_body: int | str | None
    trusted_proxies: Words
    client_ip_header: str | None
    ipv6_prefix: int | None
    allow: Clients
    deny: Clients
    exempt: Words
    headers: Dialect | Iterable[Dialect] | None
    cors_origins: Words
    mode: OverallMode | None
    jwt: Section | Iterable[Section]
    description: str | None
    refusal: Section
    clock: Callable[[], float] | None


class SettingsKeywords(_Settings, total=False):
    """Beside policies or a policy file. Here `tiers` lists the clients of each tier."""

    tiers: Mapping[str, Clients] | None


class RouteKeywords(_Settings, total=False):
    """Beside a route limit's rate. Here `tiers` is the policy's field: each tier's numbers."""

    name: str
    methods: Words
    algorithm: Algorithm | None
    burst: int | None
    cost_header: str | None
    count: Statuses
    ban: Duration | None
    max_wait: Duration | None
    calendar: str | tzinfo | None
    tiers: Mapping[str, Any] | None
    when: Section
    unless: Section
    replaces: Words


class _PolicyKeywords(RouteKeywords, total=False):
    """Adds the fields that a route limit takes from its route, or has with other types."""

    path: Words
    host: Words
    key: KeyParts | KeyFunction
    cost: Cost
    anchor: Anchor | AnchorFunction
    prices: Section


class RateKeywords(_PolicyKeywords, total=False):
    """Beside a limiter's rate string."""

    tier: TierFunction | None


class ShortFormKeywords(_PolicyKeywords, total=False):
    """In a middleware's short form."""

    limit: int | LimitFunction | None
    window: Duration | None
