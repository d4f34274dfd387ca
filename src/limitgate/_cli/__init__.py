"""The `limitgate` command. Each subcommand has a module."""

import io
import sys

_EXTRA = {"click", "rich", "uvloop"}


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        from limitgate._cli.group import limitgate

        limitgate()
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _EXTRA:
            raise
        sys.exit(
            f"The limitgate command needs the gate extra ({error.name} is missing). "
            'In a clone of limitgate, run: pip install ".[gate]"'
        )
