"""A limiter's counts, summed over its workers, and their Prometheus text."""

from typing import NamedTuple

import msgspec

from limitgate.plan import Plan
from limitgate.stores import operations
from limitgate.stores.table import EVICTIONS, STORE_DOWN, STORE_ERRORS, Table


class Snapshot(msgspec.Struct, frozen=True):
    #: By policy, then by outcome.
    requests: dict[str, dict[str, int]]
    evictions: int
    counters: int
    capacity: int
    store_errors: int
    store_up: bool
    policy_version: int
    failed_reloads: int


class _Series(NamedTuple):
    field: str
    name: str
    about: str


_SERIES = (
    _Series("evictions", "evictions_total", "Live counters dropped from a full table."),
    _Series("counters", "table_counters", "Live counters in this host's table."),
    _Series("capacity", "table_capacity", "Counters that this host's table can hold."),
    _Series("store_errors", "store_errors_total", "Operations that the store failed to do."),
    _Series("store_up", "store_up", "Whether the store answered when it was last tried."),
    _Series("policy_version", "policy_version", "The version of the policies in force."),
    _Series("failed_reloads", "reload_failures_total", "Reloads that were refused."),
)


def snapshot(plan: Plan, table: Table, now: int, version: int, failed_reloads: int) -> Snapshot:
    return Snapshot(
        {each.rule.name: operations.outcomes(table, each.rule.label) for each in plan.limits},
        table.words[EVICTIONS],
        sum(table.liveness(now)),
        table.capacity,
        table.words[STORE_ERRORS],
        not table.words[STORE_DOWN],
        version,
        failed_reloads,
    )


def prometheus_text(counts: Snapshot) -> str:
    lines = _heading("requests_total", "Requests by the policy that judged them, and the outcome.")
    for policy, outcomes in counts.requests.items():
        # A policy's name is printable, so it holds no line end to escape.
        label = policy.replace("\\", "\\\\").replace('"', '\\"')
        lines += [
            f'limitgate_requests_total{{policy="{label}",outcome="{outcome}"}} {count}'
            for outcome, count in outcomes.items()
        ]
    for field, name, about in _SERIES:
        lines += [*_heading(name, about), f"limitgate_{name} {getattr(counts, field):d}"]
    return "\n".join(lines) + "\n"


def _heading(name: str, about: str) -> list[str]:
    kind = "counter" if name.endswith("_total") else "gauge"
    return [f"# HELP limitgate_{name} {about}", f"# TYPE limitgate_{name} {kind}"]
