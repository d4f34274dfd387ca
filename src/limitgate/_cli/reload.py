"""`limitgate reload`."""

import contextlib

import click

from limitgate._cli import changes, running
from limitgate._cli.options import json_option, policy_file
from limitgate._cli.output import print_json, printable
from limitgate._cli.target import open_target
from limitgate._cli.variables import adopt_variables
from limitgate._config import files
from limitgate._core.errors import PolicyError


@click.command()
@policy_file
@click.option("--dry-run", is_flag=True, help="Only say what would change.")
@json_option
def reload(file: str, dry_run: bool, as_json: bool) -> None:
    """Switch every running gate and middleware that uses FILE to its present text.

    This says what changes, and which counts and bans stop applying. If FILE is invalid, nothing
    changes. Run this as the servers' user, on their host.
    """
    if not (users := running.users_of(file)):
        raise click.ClickException(running.not_running(file))
    for each in reversed(users):  # The report is of the last, which has the given path.
        is_complete = adopt_variables(servers := each.servers(), each.published_text())
        with contextlib.suppress(PolicyError):  # The reload reports and counts that.
            is_complete &= adopt_variables(servers, files.read_file(each.path))
        if not is_complete:
            # What this shell lacks is no fault in the file, so it fails before it can be counted.
            each.published()
            files.load(each.path)
        before = None
        with contextlib.suppress(PolicyError):  # The reload may be what fixes that.
            before = each.published()
        version = None if dry_run else each.reload()
        after = each.check()[1] if dry_run else each.published()
    found = changes.changes(before, after) if before and after else []
    lost = changes.losses(before, after) if before and after else {}
    if lost and dry_run:
        changes.count(open_target(file, expects_edits=True).engine, lost)
    if as_json:
        return print_json({"version": version, "changes": found, "stop_applying": lost})
    for name, kinds in lost.items():
        amounts = (kind if n is None else f"{kind} ({n:,})" for kind, n in kinds.items())
        found.append(f"{name}: its {' and '.join(amounts)} stop applying")
    click.echo("A reload would change this:" if dry_run else f"Reloaded: version {version}.")
    for line in found or ["no policy and no setting"] * dry_run:
        click.echo(f"  {printable(line)}", err=not dry_run)
