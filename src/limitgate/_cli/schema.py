"""`limitgate schema`."""

import click

from limitgate._cli.output import print_json
from limitgate._config.files import file_schema


@click.command()
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
def schema() -> None:
    """Print the JSON Schema of a policy file, so that an editor can complete and check one.

    \b
    Save it, and name it in the policy file:
      limitgate schema > limitgate.schema.json
      {"$schema": "./limitgate.schema.json", "policies": [...]}
    """
    print_json(file_schema())
