"""`limitgate show`."""

import click

from limitgate._cli.counter_status import CounterStatus, status_of
from limitgate._cli.keys import GivenKey
from limitgate._cli.options import json_option, key_arguments, policy_file, policy_option
from limitgate._cli.output import format_duration, note, print_json, print_table
from limitgate._cli.target import open_target
from limitgate._core.charges import Charge


@click.command()
@policy_file
@key_arguments
@policy_option
@json_option
def show(file: str, key: tuple[str, ...], policy: tuple[str, ...], as_json: bool) -> None:
    """Show what KEY has used under each policy in FILE, and if it is refused, banned or denied.

    KEY is an address, an API key, a customer's id, or a fingerprint from `top` or the access log.
    Give a combined key as several arguments. A policy with tiers gets a row for each, as the tier
    is not stored.

    \b
    Examples:
      limitgate show policies.json 203.0.113.7
      limitgate show policies.json 203.0.113.7 alice --policy login
    """
    target = open_target(file)
    engine, given = target.engine, GivenKey(target, key, policy)
    statuses = [
        status_of(engine, limit, Charge(rule, data, 1))
        for limit, data in given.counters
        for rule in (limit.rule, *limit.tiers.values())
    ]
    in_use = [each for each in statuses if each.is_in_use]
    denials = given.denials()
    given.confirm(bool(in_use))
    if not denials and all(each.state == "ok" or each.shadow for each in in_use):
        target.note_limits_in_code()
    if as_json:
        return print_json({"counters": in_use, "denied_by": denials})
    if denials:
        click.echo(f"This key is on the deny list as {', '.join(denials)}, and so gets 403.")
    if in_use:
        _print_counters(given, in_use)
    elif not denials:
        click.echo("This key has no live counter under this file's policies.")


def _print_counters(given: GivenKey, in_use: list[CounterStatus]) -> None:
    print_table(
        ("Policy", "Limit", "Used", "Remaining", "All back in", "Next request"),
        [
            (e.title, e.limit, e.used, e.remaining, format_duration(e.reset_after), e.summary)
            for e in in_use
        ],
    )
    by_code = {limit.rule.name for limit, _ in given.counters if limit.policy.manual}
    if any(each.policy in by_code for each in in_use):
        note("these are the file's limits. Where the app passes limit=, go by Used alone.")
