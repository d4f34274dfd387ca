"""`limitgate reload`."""

import contextlib

import click

from limitgate._cli import running
from limitgate._cli.options import json_option, policy_file
from limitgate._cli.output import note, print_json
from limitgate._cli.variables import adopt_variables
from limitgate._config import files
from limitgate._config.schema import Settings
from limitgate._core.errors import PolicyError


@click.command()
@policy_file
@json_option
def reload(file: str, as_json: bool) -> None:
    """Switch every running gate and middleware that uses FILE to its present text.

    A policy keeps its counters and bans unless its name or algorithm changes. If FILE is invalid,
    nothing changes. Run this as the servers' user, on their host.
    """
    if not (users := running.users_of(file)):
        raise click.ClickException(running.not_running(file))
    versions = []
    for each in users:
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
        versions.append(each.reload())
        _note_new_algorithms(before, each.published())
    if as_json:
        return print_json({"version": versions[0]})
    click.echo(f"Reloaded: version {versions[0]}.")


def _note_new_algorithms(before: Settings | None, after: Settings | None) -> None:
    earlier = {each.name.casefold(): each.algorithm for each in before.policies} if before else {}
    for policy in after.policies if after else ():
        if earlier.get(policy.name.casefold(), policy.algorithm) != policy.algorithm:
            note(f"{policy.name} has a new algorithm, so it has none of its counters or bans.")
