"""`limitgate unban`."""

import click

from limitgate._cli.options import json_option, key_arguments, policy_file, policy_option
from limitgate._cli.output import note, print_json
from limitgate._cli.reset import undo
from limitgate._stores.remote import UNBAN


@click.command()
@policy_file
@key_arguments
@policy_option
@json_option
def unban(file: str, key: tuple[str, ...], policy: tuple[str, ...], as_json: bool) -> None:
    """Lift the bans of KEY under the policies in FILE, and keep what it has used.

    KEY is as for `show`.
    """
    lifted = [now for was, now in undo(UNBAN, file, key, policy) if was.state == "banned"]
    for each in lifted:
        if each.state == "limited":
            note(f"{each.policy} is used up, so it still refuses this key, and may ban it again.")
    if as_json:
        return print_json({"unbanned": lifted})
    for each in lifted:
        click.echo(f"Lifted the ban under {each.title}. It keeps its count: {each.used:,} used.")
    if not lifted:
        click.echo("This key has no ban under this file's policies.")
