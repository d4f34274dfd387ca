"""The arguments and options that several commands take."""

import click

from limitgate._config.durations import duration
from limitgate._core.errors import PolicyError

policy_file = click.argument("file", type=click.Path())
key_arguments = click.argument("key", nargs=-1, required=True)
policy_option = click.option("--policy", multiple=True, metavar="NAME", help="Only this policy.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON for other programs.")


def read_seconds(text: str) -> float:
    """An option's duration. click reports a `ValueError` as a mistake in that option."""
    try:
        return duration.read(text)
    except PolicyError as error:
        raise ValueError(str(error)) from None
