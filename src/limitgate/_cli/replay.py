"""`limitgate replay`."""

import gc
import os

import click

from limitgate._cli.options import json_option, policy_file
from limitgate._cli.output import print_json, printable, progress_bar
from limitgate._cli.replay_report import print_report
from limitgate._config import files
from limitgate._replay.entries import Layout, LogError
from limitgate._replay.formats import BACKSLASHES
from limitgate._replay.logs import Logs
from limitgate._replay.reader import Hints
from limitgate._replay.records import MAPPABLE
from limitgate._replay.run import Replay
from limitgate._replay.templates import Template, template_in


def _layout(_context: click.Context, _option: click.Parameter, text: str | None) -> Layout | None:
    try:
        return None if text is None else Template("--log-format", template_in(text), BACKSLASHES)
    except LogError as error:
        raise click.BadParameter(
            f"{error}. Single quotes keep a shell from taking each $"
        ) from None


def _fields(_context: click.Context, _option: click.Parameter, pairs: list[str]) -> dict[str, str]:
    fields = {}
    for pair in pairs:
        variable, _, name = map(str.strip, pair.partition("="))
        variable = variable.removeprefix("$").lower().replace("-", "_")
        if not name or not MAPPABLE.fullmatch(variable):
            raise click.BadParameter(
                f"{pair!r} is not VARIABLE=NAME, such as remote_addr=client.ip. The variables are "
                "time, remote_addr, request, request_method, request_uri, args, status, host, "
                "and for a header one such as http_x_api_key"
            )
        fields[variable] = name
    return fields


@click.command()
@policy_file
@click.argument(
    "log", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, allow_dash=True)
)
@click.option(
    "--log-format",
    metavar="FORMAT",
    callback=_layout,
    help="The layout of the lines, as nginx's log_format gives it.",
)
@click.option(
    "--field",
    "fields",
    metavar="VARIABLE=NAME",
    multiple=True,
    callback=_fields,
    help="The JSON field or W3C column that holds one of nginx's variables. May be repeated.",
)
@json_option
def replay(
    file: str,
    log: tuple[str, ...],
    log_format: Layout | None,
    fields: dict[str, str],
    as_json: bool,
) -> None:
    """Run access logs through the policies in FILE, to see whom they would limit.

    A LOG may be from nginx, Apache, Caddy, Traefik, HAProxy, Envoy, IIS, AWS ALB, CloudFront or
    the gate, also behind a container's or syslog's prefix. It may be compressed with gzip, bzip2
    or xz, and - is standard input. Logs are merged by time. No live counter is touched.

    \b
    Examples:
      limitgate replay policies.json /var/log/nginx/access.log*
      limitgate replay policies.json app.log --log-format '$msec $remote_addr "$request"'
      limitgate replay policies.json app.json --field remote_addr=client.ip
    """
    if log_format and fields:
        raise click.UsageError("give --log-format or --field, not both")
    settings = files.load(file)
    os.environ.pop("LIMITGATE_MODE", None)  # It is meant for servers.
    gc.disable()  # A replay forms no cycles, and it would scan each client again and again.
    with progress_bar() as bar:
        task = bar.add_task("Replaying", total=sum(os.path.getsize(e) for e in log if e != "-"))
        logs = Logs(log, Hints(log_format, fields), lambda more: bar.advance(task, more))
        try:
            report = Replay(settings).run(logs)
        except LogError as error:
            raise click.ClickException(printable(error)) from None
        except OSError as error:
            name = error.filename or "a log"
            raise click.ClickException(f"cannot read {name}: {error.strerror}") from None
    report.skipped, report.notes = logs.skipped, logs.notes + report.notes
    report.first_skipped = logs.first_skipped
    if not report.requests:
        cause = report.first_skipped or "; ".join(logs.notes) or "the input is empty"
        raise click.ClickException(f"the logs hold no request: {printable(cause)}")
    if as_json:
        return print_json(report)
    print_report(report, settings.policies)
