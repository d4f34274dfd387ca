"""`limitgate top`."""

import heapq

import click

from limitgate._cli import usage
from limitgate._cli.options import json_option, policy_file, policy_option
from limitgate._cli.output import format_duration, print_json, print_table
from limitgate._cli.target import open_target
from limitgate._core.charges import NO_BAN, Charge, Rule
from limitgate._core.fingerprints import fingerprint
from limitgate._engine.engine import Engine
from limitgate._engine.offenders import Offender, rankings
from limitgate._engine.refusals import MINUTES


@click.command()
@policy_file
@click.option(
    "--by",
    type=click.Choice(["refused", "used", "banned"], case_sensitive=False),
    default="refused",
    help="refused, the default: on this host, lately. used and banned: in the whole store.",
)
@click.option(
    "-n",
    "--count",
    type=click.IntRange(1),
    help="How many clients to list for each policy.  [default: 10, or every ban]",
)
@policy_option
@json_option
def top(file: str, by: str, count: int | None, policy: tuple[str, ...], as_json: bool) -> None:
    """List the clients that are refused most, have used most, or are banned, for each policy.

    A key is shown as a fingerprint, which `show`, `ban`, `unban` and `reset` take in its place.
    Only the refusals show addresses, as a store does not hold them.
    """
    target = open_target(file)
    target.require_running()
    engine, plan = target.engine, target.engine.plan()
    rules = {e.rule.name: e.rule for e in (plan.select(policy).limits if policy else plan.limits)}
    if by != "refused":
        return _top_of_store(engine, list(rules.values()), by, count, as_json)
    found = [each for each in rankings(engine, count or 10) if not policy or each.policy in rules]
    if not found:
        target.note_limits_in_code()
    if as_json:
        return print_json({"minutes": MINUTES, "policies": found})
    if not found:
        return click.echo(
            "No policy in this file has refused a request on this host "
            f"in the last {MINUTES} minutes."
        )
    rows = [
        (
            ranking.policy + " (shadow)" * ranking.shadow,
            each.key or "(no address)",
            each.refused,
            f"{format_duration(each.last_refused_s_ago)} ago",
            _remark(each),
        )
        for ranking in found
        for each in ranking.clients
    ]
    print_table(("Policy", "Client", f"Refused in {MINUTES}m", "Last", ""), rows)


def _top_of_store(
    engine: Engine, rules: list[Rule], by: str, count: int | None, as_json: bool
) -> None:
    # For each rule, a heap of its leaders: the score, the alias, what was used, and the ban's time.
    leaders: dict[Rule, list[tuple[int, bytes, int, int]]] = {rule: [] for rule in rules}
    most = count or (10 if by == "used" else None)
    for charge, verdict in usage.scan(engine, rules):
        used = usage.used(verdict)
        ban_us = 0 if verdict.ban is NO_BAN else verdict.ban.end_us - verdict.now_us
        if score := used if by == "used" else ban_us:
            heap = leaders[charge.rule]
            add = heapq.heappushpop if len(heap) == most else heapq.heappush
            add(heap, (score, charge.key, used, ban_us))
    rows = []
    for rule, heap in leaders.items():
        names = {engine._opened.keys.alias(Charge(rule, b"", 0)): "global"}
        # A store may list a key twice, as when Redis resizes its table during the scan.
        for _, alias, used, ban_us in {e[1]: e for e in sorted(heap, reverse=True)}.values():
            rows.append((rule.name, names.get(alias) or fingerprint(alias), used, ban_us / 1e6))
    if as_json:
        fields = "policy", "key", "used", "banned_for"
        return print_json({"clients": [dict(zip(fields, row, strict=True)) for row in rows]})
    if not rows:
        return click.echo(
            f"No key has a {'count' if by == 'used' else 'ban'} under these policies."
        )
    table = [(*row[:3], format_duration(row[3]) if row[3] else "") for row in rows]
    print_table(("Policy", "Client", "Used", "Banned for"), table)


def _remark(offender: Offender) -> str:
    if offender.without_key:
        return "without the key"
    return f"seen from {offender.seen_from}" if offender.seen_from else ""
