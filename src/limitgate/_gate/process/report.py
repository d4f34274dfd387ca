"""The gate's health, readiness, status and metrics."""

import itertools
import socket
from collections.abc import Iterator
from typing import Any

import msgspec

from limitgate._engine.engine import Engine
from limitgate._engine.limiter import Limiter
from limitgate._engine.limits import Limit
from limitgate._engine.metrics import labels, series, snapshot
from limitgate._engine.offenders import rankings
from limitgate._engine.refusals import MINUTES
from limitgate._gate import scoreboard
from limitgate._gate.options import Options
from limitgate._gate.process.workers import Workers
from limitgate._gate.scoreboard import Scoreboard, backend_position

_TOTALS = (
    (scoreboard.CONNECTIONS, "connections", "Open connections from clients."),
    (scoreboard.CONNECTION_LIMIT, "connections_limit", "How many may be open."),
    (scoreboard.ACCEPTED, "connections_accepted_total", "Connections that clients have opened."),
    (scoreboard.SHED, "connections_shed_total", "Connections closed for lack of room."),
)
_LOGS = (("access", scoreboard.DROPPED_ACCESS_LINES), ("messages", scoreboard.DROPPED_MESSAGES))
_BACKEND_METRICS = (
    ("up", "backend_up", "1 if an address of the backend is in use."),
    ("addresses", "backend_addresses", "The addresses that the backend has."),
    ("addresses_up", "backend_addresses_up", "Those of its addresses that are in use."),
    ("in_flight", "backend_requests_in_flight", "Requests that the backend has now."),
    ("errors", "backend_errors_total", "Tries at a request that the backend has failed."),
)
_TOP_CLIENTS = 5


class BackendStatus(msgspec.Struct):
    url: str
    up: bool
    addresses: int
    addresses_up: int
    in_flight: int
    errors: int


class Report:
    def __init__(
        self, limiter: Limiter, options: Options, workers: Workers, scores: Scoreboard
    ) -> None:
        self.limiter = limiter
        self._engine = limiter._engine
        self._backends = options.backends
        self._workers = workers
        self._scores = scores
        self.is_draining = False

    def health(self) -> dict[str, Any]:
        """Whether the gate's own processes work. No restart would fix a backend or a store."""
        workers, status = self._workers, "ok"
        if workers.stuck:
            status = "a worker is stuck"
        elif not workers.running and not self.is_draining:
            status = "no worker is running"
        return {
            "status": status,
            "workers": workers.running,
            "version": self._engine.plan().version,
        }

    def readiness(self) -> dict[str, Any]:
        if self.is_draining:
            return {"status": "draining"}
        return {"status": "ok" if self._workers.serving else "no worker is serving"}

    def status(self) -> dict[str, Any]:
        """For the admin listener alone, as it names clients."""
        plan = self._engine.plan()
        more = {
            "host": socket.gethostname(),
            "mode": plan.mode,
            "policies": [_policy_status(limit) for limit in plan.all_limits],
            "top": msgspec.to_builtins(rankings(self._engine, _TOP_CLIENTS)),
            "top_minutes": MINUTES,
            "store": _kind_of_store(self._engine),
            "workers": self._workers.running,
            "draining": self.is_draining,
            "connections": self._scores.total(scoreboard.CONNECTIONS),
            "backends": msgspec.to_builtins(self._backend_statuses()),
        }
        return {**msgspec.to_builtins(snapshot([self._engine])), **more}

    def metrics(self) -> str:
        return self.limiter.metrics() + "".join(self._series())

    def _backend_statuses(self) -> list[BackendStatus]:
        found = []
        for position, backend in enumerate(self._backends):
            addresses, up, in_flight, errors = (
                self._scores.column(backend_position(position, word))
                for word in (
                    scoreboard.ADDRESSES,
                    scoreboard.ADDRESSES_UP,
                    scoreboard.IN_FLIGHT,
                    scoreboard.ERRORS,
                )
            )
            # A worker learns of a failure only from its own requests, so take the lowest count.
            working = min((n for n, known in zip(up, addresses, strict=True) if known), default=0)
            totals = max(addresses), working, sum(in_flight), sum(errors)
            found.append(BackendStatus(str(backend), working > 0, *totals))
        return found

    def _series(self) -> Iterator[str]:
        total, workers = self._scores.total, self._workers
        statuses = range(scoreboard.STATUSES, scoreboard.BACKENDS)
        counts = {labels(status=n): count for n in statuses if (count := total(n))}
        # A series that first appears with its first event hides that event from `rate`.
        counts = {labels(status=n): 0 for n in (200, 429, 502, 503, 504)} | counts
        yield series("responses_total", "Responses to clients, by status.", counts)
        for position, name, about in _TOTALS:
            yield series(name, about, {"": total(position)})
        dropped = {labels(log=name): total(position) for name, position in _LOGS}
        yield series("log_lines_dropped_total", "Lines that a log could not take.", dropped)
        yield series("workers", "Workers that are serving.", {"": workers.serving})
        yield series("worker_restarts_total", "Workers that were replaced.", {"": workers.restarts})
        if backends := self._backend_statuses():
            for field, name, about in _BACKEND_METRICS:
                values = {labels(backend=each.url): getattr(each, field) for each in backends}
                yield series(name, about, values)
            yield self._latency()

    def _latency(self) -> str:
        bounds = [f"{bound_us / 1e6:g}" for bound_us in scoreboard.BOUNDS_US] + ["+Inf"]
        buckets = (self._scores.total(scoreboard.LATENCY_BUCKETS + n) for n in range(len(bounds)))
        counts = list(itertools.accumulate(buckets))
        values: dict[str, float] = {
            f"_bucket{labels(le=bound)}": count for bound, count in zip(bounds, counts, strict=True)
        }
        values |= {
            "_sum": self._scores.total(scoreboard.LATENCY_SUM_US) / 1e6,
            "_count": counts[-1],
        }
        about = "From a request's head to the head of the backend's response."
        return series("backend_response_seconds", about, values, "histogram")


def _policy_status(limit: Limit) -> dict[str, Any]:
    policy = limit.policy
    assert not callable(policy.key)  # A file holds no functions.
    return {
        "name": policy.name,
        "limit": policy.limit,
        "window": policy.window,
        "burst": policy.burst,
        "algorithm": policy.algorithm,
        "calendar": policy.calendar and policy.period,
        "max_wait": policy.max_wait,
        "key": [str(source) for source in policy.key],
        "shadow": limit.rule.shadow,
    }


def _kind_of_store(engine: Engine) -> str:
    if engine._opened.batcher is not None:
        return "Redis"
    return "disk" if (engine.store_url or "").startswith("file:") else "shared memory"
