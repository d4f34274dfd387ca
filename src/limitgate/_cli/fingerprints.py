"""From a fingerprint back to the counters of its key."""

import click

from limitgate._cli.output import note
from limitgate._core.fingerprints import fingerprint
from limitgate._engine.engine import Engine
from limitgate._engine.limits import Limit
from limitgate._engine.offenders import recent_entries

#: A policy, and a key or an alias under it.
Counter = tuple[Limit, bytes]


def counters_with(engine: Engine, wanted: str, limits: list[Limit]) -> list[Counter]:
    """Those under `limits` with this fingerprint; none if the store does not know it."""
    if not (known := _under_any_policy(engine, wanted)):
        return []
    found = [(limit, alias) for limit in limits for owner, alias in known if owner is limit]
    if not found:
        names = ", ".join(sorted({limit.rule.name for limit, _ in known}))
        raise click.ClickException(f"{wanted} stands for a key under {names} only")
    reached = {limit for limit, _ in found}
    keys = {limit.policy.key for limit in reached}
    if missed := [e.rule.name for e in limits if e.policy.key in keys and e not in reached]:
        note(f"this key has other fingerprints under {', '.join(missed)}, which are left out.")
    return found


def _under_any_policy(engine: Engine, wanted: str) -> set[Counter]:
    """Recent refusals are searched first, which usually saves a scan of Redis."""
    limits = {limit.rule.label: limit for limit in engine.plan().all_limits}
    recent = ((entry.label, entry.alias) for entry in recent_entries(engine))
    stored = ((rule.label, alias) for rule, alias in engine._opened.keys.aliases(engine.rules()))
    for known in (recent, stored):
        found = {(limits[label], alias) for label, alias in known if fingerprint(alias) == wanted}
        if found:
            break
    if engine._opened.batcher is None:
        return found
    # On Redis, a key has one alias under every policy.
    return {
        (limit, alias)
        for seen, alias in found
        for limit in limits.values()
        if limit.policy.key == seen.policy.key
    }
