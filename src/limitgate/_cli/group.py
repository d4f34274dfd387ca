"""The command that holds the others, and turns their faults into messages and exit codes."""

import importlib
import logging
from typing import Any

import click

from limitgate._core.errors import BadRequest, PolicyError, StoreUnavailable
from limitgate._core.native import IS_COMPILED

_COMMANDS = (
    "serve",
    "check",
    "reload",
    "top",
    "explain",
    "show",
    "ban",
    "unban",
    "reset",
    "replay",
    "schema",
)


class _Commands(click.Group):
    """Imports a command only when it is called, so that the quick ones start quickly."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"limitgate._cli.{cmd_name.replace('unban', 'reset')}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except PolicyError as error:
            click.echo(error, err=True)
            ctx.exit(1)
        except (StoreUnavailable, BadRequest) as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(
    package_name="limitgate",
    message=f"limitgate %(version)s, {'compiled' if IS_COMPILED else 'interpreted'}",
)
def limitgate() -> None:
    """Rate limiting by a policy file: run the gate, and look after its policies and counters.

    Exit status: 0 for success, 1 for a fault in a file or a store, 2 for a wrong command line.
    """
    logging.basicConfig(format="limitgate: %(message)s")
    logging.getLogger("limitgate").setLevel(logging.INFO)
