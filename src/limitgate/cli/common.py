"""What several commands share."""

import json

import click

policy_file = click.argument("file", type=click.Path())
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON for other programs.")


def print_json(content: object) -> None:
    click.echo(json.dumps(content, indent=2, allow_nan=False))
