"""`limitgate reset`."""

import click

from limitgate._cli.counter_status import status_of
from limitgate._cli.keys import GivenKey
from limitgate._cli.options import json_option, key_arguments, policy_file, policy_option
from limitgate._cli.output import note, print_json
from limitgate._cli.target import open_target
from limitgate._core.charges import Charge


@click.command()
@policy_file
@key_arguments
@policy_option
@json_option
def reset(file: str, key: tuple[str, ...], policy: tuple[str, ...], as_json: bool) -> None:
    """Clear the counters of KEY under the policies in FILE, and lift its bans.

    KEY is as for `show`. A counter that everyone shares is cleared only if KEY is `global`, or
    --policy names it.
    """
    target = open_target(file)
    engine, given = target.engine, GivenKey(target, key, policy)
    cleared = []
    for limit, data in given.counters:
        charge = Charge(limit.rule, data, 1)
        before = status_of(engine, limit, charge)
        engine.store.reset([charge])
        if before.is_in_use:
            cleared.append(before)
    given.confirm(bool(cleared))
    if denials := given.denials():
        note(f"this key is on the deny list as {', '.join(denials)}, and so still gets 403.")
    elif not cleared:
        target.note_limits_in_code()
    if as_json:
        return print_json({"cleared": cleared})
    for each in cleared:
        lifted = " The ban is lifted." * (each.state == "banned")
        click.echo(f"Cleared {each.title}: {each.used:,} used.{lifted}")
    if not cleared:
        click.echo("This key has no live counter under this file's policies, so none was cleared.")
