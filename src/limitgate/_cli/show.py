"""`limitgate show`."""

from typing import TextIO

import click

from limitgate._cli import usage
from limitgate._cli.counter_status import CounterStatus, status_of
from limitgate._cli.keys import GivenKey
from limitgate._cli.options import json_option, policy_file, policy_option
from limitgate._cli.output import format_duration, note, print_json, print_table, printable
from limitgate._cli.target import Target, open_target
from limitgate._core.charges import Charge
from limitgate._core.fingerprints import is_fingerprint
from limitgate._engine.metrics import config_of


@click.command()
@policy_file
@click.argument("key", nargs=-1)
@click.option(
    "--keys",
    type=click.File(encoding="utf-8-sig"),
    metavar="PATH",
    help="In place of KEY, list the usage of the keys in this file, one a line; - is stdin.",
)
@policy_option
@json_option
def show(
    file: str, key: tuple[str, ...], keys: TextIO | None, policy: tuple[str, ...], as_json: bool
) -> None:
    """Show what KEY has used under each policy in FILE, and if it is refused, banned or denied.

    KEY is an address, an API key, a customer's id, or a fingerprint from `top` or the access log.
    Give a combined key as several arguments. A policy with tiers gets a row for each, as the tier
    is not stored.

    \b
    Examples:
      limitgate show policies.json 203.0.113.7
      limitgate show policies.json 203.0.113.7 alice --policy login
      limitgate show policies.json --keys customers.txt --policy monthly --json
    """
    if bool(key) == bool(keys):
        raise click.UsageError("give either KEY or --keys PATH")
    target = open_target(file)
    if keys:
        return _show_many(target, keys, policy, as_json)
    engine, given = target.engine, GivenKey(target, key, policy)
    statuses = [
        status_of(engine, limit, Charge(rule, data, 1))
        for limit, data in given.counters
        for rule in (limit.rule, *limit.tiers.values())
    ]
    in_use = [each for each in statuses if each.is_in_use]
    denials, fingerprints = given.denials(), given.fingerprints()
    given.confirm(bool(in_use))
    if not denials and all(each.state == "ok" or each.shadow for each in in_use):
        target.note_limits_in_code()
    if as_json:
        return print_json({"counters": in_use, "denied_by": denials, "fingerprints": fingerprints})
    if denials:
        click.echo(f"This key is on the deny list as {', '.join(denials)}, and so gets 403.")
    if in_use:
        _print_counters(given, in_use)
    elif not denials:
        click.echo("This key has no live counter under this file's policies.")
    for found in () if given.client.key else dict.fromkeys(fingerprints.values()):
        names = ", ".join(name for name, each in fingerprints.items() if each == found)
        click.echo(printable(f"Fingerprint under {names}: {found}"))


def _show_many(target: Target, file: TextIO, names: tuple[str, ...], as_json: bool) -> None:
    """A row for each key and each policy that fits it, also where nothing was used."""
    try:
        lines = [line for line in dict.fromkeys(map(str.strip, file)) if line]
    except UnicodeError:
        raise click.ClickException(f"{file.name} is not UTF-8 text; save it as that") from None
    for line in filter(is_fingerprint, lines):
        raise click.ClickException(f"{file.name} holds a fingerprint, {line}; list the key itself")
    charges, rows = [], []
    for line in lines:
        given = GivenKey(target, [part.strip() for part in line.split("\t")], names, is_plain=True)
        fingerprints = given.fingerprints()
        for limit, data in given.counters:
            # An address has a second counter under some policies, for requests that lack the key.
            if (found := fingerprints.pop(limit.rule.name, None)) is not None:
                charges.append(Charge(limit.rule, data, 0))
                rows.append({"key": line, "policy": limit.rule.name, "fingerprint": found})
    used = [usage.used(verdict) for _, verdict in usage.peek_all(target.engine, charges)]
    target.confirm_store(any(used))
    table = [{**row, "used": amount} for row, amount in zip(rows, used, strict=True)]
    if as_json:
        return print_json({"store": config_of(target.engine)[0], "usage": table})
    print_table(("Key", "Policy", "Fingerprint", "Used"), map(dict.values, table))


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
