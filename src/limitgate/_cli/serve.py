"""`limitgate serve`."""

import difflib
import os
import re
import ssl
from collections.abc import Callable
from typing import Any, TypeVar

import click

from limitgate._cli.options import policy_file, read_seconds
from limitgate._config.patterns import HOST
from limitgate._gate.logs import STDOUT
from limitgate._gate.options import Address, Backend, Options, StartError, is_loopback
from limitgate._gate.process import resources, supervisor
from limitgate._gate.watched_files import Certificate

Command = TypeVar("Command", bound=Callable[..., Any])

_DEFAULTS = Options()
_FILE = click.Path(exists=True, dir_okay=False)
# Time for a balancer to see that /ready fails.
_MONITORED_DRAIN_DELAY_S = 5.0
_PREFIX = "LIMITGATE_"
# What the library reads from the environment, beside the options.
_OTHER_VARIABLES = ("STORE", "MODE", "RUNTIME_DIR")


class _Option(click.Option):
    def get_error_hint(self, ctx: click.Context | None) -> str:
        """An error names the environment variable, if the value came from there."""
        source = ctx.get_parameter_source(self.name or "") if ctx else None
        is_variable = source is click.core.ParameterSource.ENVIRONMENT
        return str(self.envvar) if is_variable else f"'{self.opts[0]}'"


def _option(name: str, about: str, *field: str, **more: Any) -> Callable[[Command], Command]:
    variable = _PREFIX + name.upper().replace("-", "_")
    return click.option(f"--{name}", *field, cls=_Option, envvar=variable, help=about, **more)


def _time(name: str, about: str, *, has_default: bool = True) -> Callable[[Command], Command]:
    field = f"{name.replace('-', '_')}_s"
    default = f"{getattr(_DEFAULTS, field):g}s" if has_default else None
    read = read_seconds if has_default else _seconds_or_zero
    return _option(name, about, field, default=default, type=read, metavar="TIME")


def _seconds_or_zero(text: str) -> float:
    return 0 if text in ("0", "0s") else read_seconds(text)


def _host(text: str) -> str:
    if not re.fullmatch(rf"{HOST}(:[0-9]+)?", host := text.strip().lower()):
        raise ValueError(f"{text!r} is not a host name; write one such as api.example.com")
    return host


def _address(text: str) -> Address | None:
    return None if text == "off" else Address.read(text)


@click.command(context_settings={"show_default": True})
@policy_file
@_option(
    "upstream",
    "A backend: http://, https:// or unix:/path. Repeat it to balance over several.",
    multiple=True,
    metavar="URL",
)
@_option("upstream-ca", "Certificates to trust for an https backend.", type=_FILE)
@_option(
    "upstream-host",
    "The Host header for the backend, in place of the client's.",
    type=_host,
    metavar="HOST",
)
@_option("forward-auth", "Only decide, for nginx, Caddy or Traefik.", is_flag=True)
@_option(
    "refuse-status",
    "With --forward-auth, the status of a refusal. nginx needs 403.",
    type=click.IntRange(400, 499),
    default=_DEFAULTS.refuse_status,
)
@_option(
    "listen",
    "HOST:PORT or unix:/path.",
    type=Address.read,
    default=str(_DEFAULTS.listen),
    metavar="ADDRESS",
)
@_option(
    "admin",
    "For reloads and the status page: a loopback HOST:PORT, unix:/path, or off.",
    type=_address,
    default=str(_DEFAULTS.admin),
    metavar="ADDRESS",
)
@_option(
    "monitor",
    "Serve /health, /ready and /metrics on any address, such as 0.0.0.0:9090.",
    type=_address,
    metavar="ADDRESS",
)
@_option("proxy-protocol", "Take only connections with a PROXY header, v1 or v2.", is_flag=True)
@_option("watch", "Reload FILE when its text changes.", is_flag=True)
@_option("workers", "[default: one for each core of the CPU quota]", type=click.IntRange(1, 1024))
@_option(
    "max-connections",
    "For each worker.  [default: what the limit on open files allows]",
    type=click.IntRange(1),
)
@_option("tls-cert", "Serve HTTPS with this PEM chain. A renewed one is taken up.", type=_FILE)
@_option("tls-key", "Its key, if that is in another file.", type=_FILE)
@_option("access-log", "Append a JSON line for each request; - is stdout.", metavar="PATH")
@_time("head-timeout", "For a client to send a request's head.")
@_time("idle-timeout", "For a client to send another request, or to read on.")
@_time("upstream-timeout", "For the backend to answer, and for a body to go on.")
@_time(
    "drain-delay",
    "From SIGTERM until the port closes, while /ready fails.  [default: 5s with --monitor, or 0]",
    has_default=False,
)
@_time("drain-timeout", "For requests to finish once the port has closed.")
def serve(
    file: str,
    upstream: tuple[str, ...],
    upstream_ca: str | None,
    forward_auth: bool,
    tls_cert: str | None,
    tls_key: str | None,
    **options: Any,
) -> None:
    """Run the gate: a reverse proxy that applies the policies in FILE.

    \b
    Examples:
      limitgate serve policies.json --upstream http://127.0.0.1:8000
      limitgate serve policies.json --forward-auth --refuse-status 403

    Each option can also come from the environment: --max-connections from
    LIMITGATE_MAX_CONNECTIONS, and so on.

    SIGHUP reloads FILE. SIGTERM lets the requests under way finish, and then stops. On Linux, a
    gate that is started with the FILE and --listen of a running one replaces it, and SIGUSR2
    starts such a gate.
    """
    _warn_of_misspelt_variables()
    backends = _backends(upstream, upstream_ca, options["listen"])
    if bool(backends) == forward_auth:
        raise click.UsageError("give either --upstream URL or --forward-auth")
    if options["refuse_status"] != _DEFAULTS.refuse_status and not forward_auth:
        raise click.UsageError("--refuse-status needs --forward-auth")
    if options["upstream_host"] and forward_auth:
        raise click.UsageError("--upstream-host needs --upstream")
    options["workers"] = options["workers"] or resources.cores()
    options["max_connections"] = _max_connections(options["max_connections"])
    if options["drain_delay_s"] is None:
        options["drain_delay_s"] = _MONITORED_DRAIN_DELAY_S if options["monitor"] else 0
    if options["access_log"] == "-":
        options["access_log"] = STDOUT
    try:
        supervisor.serve(file, Options(backends, tls=_certificate(tls_cert, tls_key), **options))
    except StartError as error:
        raise click.ClickException(str(error)) from None


def _warn_of_misspelt_variables() -> None:
    """Only near misses: Kubernetes and policy files have variables with this prefix too."""
    known = [str(each.envvar).removeprefix(_PREFIX) for each in serve.params if each.envvar]
    known += _OTHER_VARIABLES
    for name in (each.removeprefix(_PREFIX) for each in os.environ if each.startswith(_PREFIX)):
        if name not in known and (close := difflib.get_close_matches(name, known, 1, 0.85)):
            problem = f"{_PREFIX}{name} has no effect; did you mean {_PREFIX}{close[0]}?"
            click.echo(f"warning: {problem}", err=True)


def _bad_value(name: str, problem: str) -> click.BadParameter:
    option = next(each for each in serve.params if each.name == name)
    return click.BadParameter(problem, click.get_current_context(), option)


def _backends(given: tuple[str, ...], ca_file: str | None, listen: Address) -> tuple[Backend, ...]:
    """A value may list several, separated by commas. One that is given twice counts once."""
    urls = [url.strip() for each in given for url in each.split(",")]
    try:
        backends = [Backend.read(url, ca_file) for url in urls if url]
    except (ValueError, ssl.SSLError) as error:
        raise _bad_value("upstream", str(error)) from None
    for each in backends:
        if _reaches(each.address, listen):
            raise _bad_value("upstream", f"{each} is the gate itself; change this, or --listen")
    return tuple({str(each): each for each in backends}.values())


def _reaches(address: Address, listen: Address) -> bool:
    """Whether a connection to `address` surely comes to a listener at `listen`."""
    host, own = (each.host.replace("localhost", "127.0.0.1") for each in (address, listen))
    takes_any = own == "::" or (own == "0.0.0.0" and ":" not in host)
    return address.port == listen.port and (host == own or (takes_any and is_loopback(host)))


def _max_connections(wanted: int | None) -> int:
    allowed = resources.connections_allowed()
    if wanted is not None and wanted > allowed:
        problem = f"the limit on open files allows {allowed}, not {wanted}; raise it (ulimit -n)"
        raise _bad_value("max_connections", problem)
    return wanted or allowed


def _certificate(cert: str | None, key: str | None) -> Certificate | None:
    if cert is None:
        if key is not None:
            raise click.UsageError("--tls-key needs --tls-cert")
        return None
    try:
        return Certificate(cert, key)
    except OSError as error:
        problem = "it must be a PEM certificate, with an unencrypted key here or in --tls-key"
        raise _bad_value("tls_cert", f"{problem} ({error})") from None
