"""The result of a replay, as tables and charts."""

import math
from datetime import UTC, datetime

import click

from limitgate._cli.output import print_table, printable
from limitgate._config.schema import Policy
from limitgate._replay.run import PolicyReport, Report
from limitgate._replay.timeline import COLUMNS

_BARS = " ▁▂▃▄▅▆▇█"


def print_report(report: Report, policies: tuple[Policy, ...]) -> None:
    start, end = (
        f"{datetime.fromtimestamp(t, UTC):%Y-%m-%d %H:%M:%S}" for t in (report.start, report.end)
    )
    rejected = f", {report.rejected:,} rejected with 400 or 403" if report.rejected else ""
    click.echo(f"{report.requests:,} requests from {start} to {end} UTC:")
    click.echo(f"{report.allowed:,} allowed, {report.limited:,} limited{rejected}.\n")
    pairs = [(each, report.policies[each.name]) for each in policies if not each.is_fair_share]
    print_table(
        ("Policy", "Limit", "Allowed", "Limited", "Clients", "Hit", "For 99%", "For 99.9%"),
        [_row(policy, result) for policy, result in pairs],
    )
    click.echo(
        "\nHit: clients limited at least once. For 99%: a limit that 99% of clients never meet."
    )
    for policy, result in pairs:
        if result.clients:
            click.echo(f"\n{click.style(policy.name, bold=True)}")
            click.echo(f"  allowed │{_chart(result.allowed_over_time, 'green')}")
            click.echo(f"  limited │{_chart(result.limited_over_time, 'red')}")
            click.echo(f"           {start}{end:>{COLUMNS - len(start)}}")
        if result.hardest_hit:
            click.echo()
            rows = [(each.client, each.requests, each.limited) for each in result.hardest_hit]
            print_table(("Hit hardest", "Requests", "Limited"), rows)
    notes = report.notes
    if report.skipped:
        notes = [
            *notes,
            f"unreadable lines: {report.skipped:,}. The first is {report.first_skipped}",
        ]
    click.echo("".join(f"\nnote: {printable(note)}" for note in notes))


def _row(policy: Policy, result: PolicyReport) -> tuple[object, ...]:
    return (
        policy.name + " (shadow)" * (policy.mode == "shadow"),
        *(policy.limit, result.allowed, result.limited + result.shadow_limited),
        *(result.clients, result.clients_limited),
        *(result.limit_for_99_percent, result.limit_for_99_9_percent),
    )


def _chart(counts: list[int], colour: str) -> str:
    highest = max(counts)
    bars = "".join(_BARS[math.ceil(count * (len(_BARS) - 1) / (highest or 1))] for count in counts)
    return f"{click.style(bars, fg=colour)}│ max {highest:,}"
