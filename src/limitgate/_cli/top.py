"""`limitgate top`."""

import click

from limitgate._cli.options import json_option, policy_file
from limitgate._cli.output import format_duration, print_json, print_table
from limitgate._cli.target import open_target
from limitgate._engine.offenders import Offender, rankings
from limitgate._engine.refusals import MINUTES


@click.command()
@policy_file
@click.option(
    "-n",
    "--count",
    type=click.IntRange(1),
    default=10,
    show_default=True,
    help="How many clients to list for each policy.",
)
@json_option
def top(file: str, count: int, as_json: bool) -> None:
    """List the clients that this host has refused most in the last minutes, for each policy.

    Addresses are shown. Any other key is shown as a fingerprint, which `show`, `ban` and `reset`
    take in its place.
    """
    target = open_target(file)
    target.require_running()
    found = rankings(target.engine, count)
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


def _remark(offender: Offender) -> str:
    if offender.without_key:
        return "without the key"
    return f"seen from {offender.seen_from}" if offender.seen_from else ""
