"""`limitgate reset` and `limitgate unban`."""

import click

from limitgate._cli.counter_status import CounterStatus, status_of
from limitgate._cli.keys import GivenKey
from limitgate._cli.options import json_option, key_arguments, policy_file, policy_option
from limitgate._cli.output import note, print_json
from limitgate._cli.target import open_target
from limitgate._core.charges import Charge
from limitgate._stores.remote import RESET, UNBAN


@click.command()
@policy_file
@key_arguments
@policy_option
@json_option
def reset(file: str, key: tuple[str, ...], policy: tuple[str, ...], as_json: bool) -> None:
    """Clear the counters of KEY under the policies in FILE, and lift its bans.

    To lift a ban and keep what was used, see `unban`.

    KEY is as for `show`. A counter that everyone shares is cleared only if KEY is `global`, or
    --policy names it.
    """
    cleared = [was for was, _ in _undo(RESET, file, key, policy)]
    if as_json:
        return print_json({"cleared": cleared})
    for each in cleared:
        lifted = " The ban is lifted." * (each.state == "banned")
        click.echo(f"Cleared {each.title}: {each.used:,} used.{lifted}")
    if not cleared:
        click.echo("This key has no live counter under this file's policies, so none was cleared.")


@click.command()
@policy_file
@key_arguments
@policy_option
@json_option
def unban(file: str, key: tuple[str, ...], policy: tuple[str, ...], as_json: bool) -> None:
    """Lift the bans of KEY under the policies in FILE, and keep what it has used.

    KEY is as for `show`.
    """
    lifted = [now for was, now in _undo(UNBAN, file, key, policy) if was.state == "banned"]
    for each in lifted:
        if each.state == "limited":
            note(f"{each.policy} is used up, so it still refuses this key, and may ban it again.")
    if as_json:
        return print_json({"unbanned": lifted})
    for each in lifted:
        click.echo(f"Lifted the ban under {each.title}. It keeps its count: {each.used:,} used.")
    if not lifted:
        click.echo("This key has no ban under this file's policies.")


def _undo(
    operation: int, file: str, key: tuple[str, ...], policy: tuple[str, ...]
) -> list[tuple[CounterStatus, CounterStatus]]:
    """Reset or unban a key. Gives each counter that was in use, before and after."""
    target = open_target(file)
    engine, given, changed = target.engine, GivenKey(target, key, policy), []
    for limit, data in given.counters:
        before = status_of(engine, limit, charge := Charge(limit.rule, data, 1))
        engine.store.run(operation, [Charge(limit.rule, data, 0)])
        if before.is_in_use:
            changed.append((before, status_of(engine, limit, charge)))
    given.confirm(bool(changed))
    if denials := given.denials():
        note(f"this key is on the deny list as {', '.join(denials)}, and so still gets 403.")
    elif not changed:
        target.note_limits_in_code()
    return changed
