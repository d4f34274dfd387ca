"""`limitgate check`."""

import click

from limitgate._cli.options import json_option, policy_file
from limitgate._cli.output import print_json
from limitgate._config import files, lint
from limitgate._core.errors import PolicyError
from limitgate._stores.choice import chosen_url


@click.command()
@policy_file
@json_option
def check(file: str, as_json: bool) -> None:
    """Validate FILE. Exits 1 with the place, value and remedy of every fault."""
    try:
        settings = files.load(file)
        store = chosen_url(False, settings, has_clock=False)
    except PolicyError as error:
        if not as_json:
            raise
        print_json({"valid": False, "faults": [e._asdict() for e in error.faults], "warnings": []})
        raise SystemExit(1) from None
    warnings = lint.warnings(settings.changed(store=store))
    if as_json:
        return print_json(
            {"valid": True, "faults": [], "warnings": [e._asdict() for e in warnings]}
        )
    for warning in warnings:
        click.echo(f"warning: {warning}")
    count = len(settings.policies)
    click.echo(f"{file} is valid: {count} {'policy' if count == 1 else 'policies'}.")
