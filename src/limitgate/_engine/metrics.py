"""Limiters' counts, summed over their workers, and their Prometheus text."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping

import msgspec

from limitgate._core.charges import Rule
from limitgate._core.process import process
from limitgate._engine.engine import Engine
from limitgate._engine.fair_share.backend import BackendStatus
from limitgate._engine.limits import Limit

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
_HASHED = (
    "name",
    "limit",
    "window",
    "burst",
    "algorithm",
    "mode",
    "ban",
    "path",
    "methods",
    "host",
)
_SERIES = (
    ("denials", "denied_total", "Requests that the deny list has turned away."),
    ("missing_values", "missing_values_total", "Grows while a key or condition finds no value."),
    ("unreported", "usage_unreported_total", "Calls whose estimate of tokens was not settled."),
    ("evictions", "evictions_total", "Live counters dropped from a full table."),
    ("counters", "table_counters", "Live counters in this host's table."),
    ("capacity", "table_capacity", "Counters that this host's table can hold."),
    ("store_errors", "store_errors_total", "Operations that the store failed to do."),
    ("store_up", "store_up", "0 if the store has failed in the last two seconds."),
    ("policy_version", "policy_version", "The version of the policies in force."),
    ("failed_reloads", "reload_failures_total", "Reloads that were refused."),
)
_OF_FAIR_SHARE = {
    "limit": "The most requests in flight, as given or found; 0 while there is no overload.",
    "overloaded": "1 while the backend is taken to be overloaded.",
    "in_flight": "Requests that hold a slot.",
    "queued": "Requests that wait for a slot.",
    "queue_delay_seconds": "How long recently admitted requests had waited.",
    "latency_seconds": "The recent time to the head of a response.",
}


class Snapshot(msgspec.Struct):
    """The metrics as numbers."""

    #: By policy, then by outcome.
    requests: dict[str, Counter[str]] = {}
    fair_share: dict[str, BackendStatus] = {}
    denials: int = 0
    unreported: int = 0
    missing_values: int = 0
    evictions: int = 0
    counters: int = 0
    capacity: int = 0
    store_errors: int = 0
    store_up: bool = True
    policy_version: int = 0
    #: One for each limiter that differs from the others.
    policy_hashes: set[str] = set()
    #: The store, namespace and mode of each limiter that differs from the others.
    configs: set[tuple[str, str, str]] = set()
    failed_reloads: int = 0


def snapshot(of: Iterable[Engine] | None = None) -> Snapshot:
    """What `metrics` gives, as numbers. A table or a counter that limiters share is added once."""
    total, stats, files = Snapshot(), {}, {}
    rules_by_store: dict[object, dict[str, Rule]] = {}
    shares: dict[object, Limit] = {}
    if of is None:
        of = [engine for engine in process.tracked(Engine) if not engine.is_closed]
    for engine in of:
        plan, store = engine.plan(), engine.store.identity
        stats[store] = engine.store.stats
        rules_by_store.setdefault(store, {}).update({e.rule.label: e.rule for e in plan.limits})
        shares |= {each.fair_share.backend: each for each in plan.shares if each.fair_share}
        total.policy_version = max(total.policy_version, plan.version)
        total.policy_hashes.add(_policy_hash(engine))
        total.configs.add(config_of(engine))
        if engine.file is not None:
            files[engine.file.path] = engine.file.failed_reloads
    for store, rules in rules_by_store.items():
        counts = stats[store].outcomes(list(rules.values()))
        for rule, outcomes in zip(rules.values(), counts, strict=True):
            total.requests.setdefault(rule.name, Counter()).update(outcomes)
        for field, amount in stats[store].totals().items():
            setattr(total, field, getattr(total, field) + amount)
        total.store_up &= stats[store].is_up()
    for limit in shares.values():
        status = total.fair_share[limit.rule.name] = limit.fair_share.status()
        total.requests.setdefault(limit.rule.name, Counter()).update(status.outcomes)
    total.failed_reloads = sum(files.values())
    return total


def config_of(engine: Engine) -> tuple[str, str, str]:
    """What hosts must agree on beside their policies. The store's URL has no login or options."""
    plan, url = engine.plan(), (engine.store_url or "default").partition("?")[0]
    return re.sub("//[^/]*@", "//", url), plan.settings.namespace, plan.mode


def _policy_hash(engine: Engine) -> str:
    """For a file, how its SHA-256 begins. Variables are not filled in, so no secret goes into it.

    In code it covers what policies match and how much they admit, as functions have no text.
    """
    if engine.file is not None:
        text = engine.file.text_in_force
    else:
        policies = engine.plan().settings.policies
        rows = [[getattr(each, name) for name in _HASHED] for each in policies]
        text = repr([[None if callable(each) else each for each in row] for row in rows]).encode()
    return hashlib.sha256(text).hexdigest()[:12]


def metrics() -> str:
    """Prometheus text for every limiter and route limit of this process, summed over workers."""
    return prometheus_text(None)


def prometheus_text(of: Iterable[Engine] | None) -> str:
    counts = snapshot(of)
    requests = {
        labels(policy=policy, outcome=outcome): count
        for policy, outcomes in counts.requests.items()
        for outcome, count in outcomes.items()
    }
    about = "Requests by the policy that judged them, and the outcome."
    parts = [series("requests_total", about, requests)]
    parts += [series(name, about, {"": getattr(counts, field)}) for field, name, about in _SERIES]
    for field, about in _OF_FAIR_SHARE.items() if counts.fair_share else ():
        values = {labels(policy=k): getattr(v, field) for k, v in counts.fair_share.items()}
        parts.append(series(f"fair_share_{field}", about, values))
    hashes = {labels(hash=each): 1 for each in sorted(counts.policy_hashes)}
    parts.append(series("policy_info", "A hash of the policies in force.", hashes))
    configs = {labels(store=s, store_namespace=n, mode=m): 1 for s, n, m in sorted(counts.configs)}
    parts.append(series("config_info", "Where limits count, and whether they refuse.", configs))
    return "".join(parts)


def series(name: str, about: str, values: Mapping[str, float], kind: str = "") -> str:
    """One metric. `values` are by what follows its name: `labels`, or nothing."""
    kind = kind or ("counter" if name.endswith("_total") else "gauge")
    lines = [f"# HELP limitgate_{name} {about}", f"# TYPE limitgate_{name} {kind}"]
    lines += [f"limitgate_{name}{suffix} {_number(value)}" for suffix, value in values.items()]
    return "\n".join(lines) + "\n"


def _number(value: float) -> str:
    return str(int(value)) if value % 1 == 0 else repr(value)


def labels(**values: object) -> str:
    pairs = (f'{name}="{str(value).translate(_ESCAPES)}"' for name, value in values.items())
    return "{" + ",".join(pairs) + "}"
