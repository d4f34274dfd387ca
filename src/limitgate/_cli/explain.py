"""`limitgate explain`."""

from urllib.parse import urlsplit

import click
import msgspec

from limitgate._cli.counter_status import CounterStatus, status_of
from limitgate._cli.keys import may_be_missing
from limitgate._cli.options import json_option, policy_file
from limitgate._cli.output import note, print_json, print_table, printable
from limitgate._cli.target import Target, open_target
from limitgate._core.charges import Charge
from limitgate._core.errors import BadRequest, Denied, StoreUnavailable
from limitgate._core.view import DescribedRequest, RequestView
from limitgate._engine.fair_share.backend import BackendStatus
from limitgate._engine.limits import Limit
from limitgate._engine.plan import Overrides, Plan
from limitgate._request.encoding import is_keyless


class _PolicyResult(msgspec.Struct):
    policy: str
    matches: bool
    #: Why it does not match, or what it counts by.
    reason: str
    shadow: bool
    counter: CounterStatus | None = None
    #: For a fair-share policy of a running server.
    backend: BackendStatus | None = None


class _Explanation(msgspec.Struct):
    #: 200 stands for whatever the app answers, and `None` for counters that are not known.
    status: int | None
    outcome: str
    client: str
    client_from: str
    #: Whether the request's token verifies, or why not. `None` without the setting `jwt`.
    token: str | None
    policies: list[_PolicyResult]
    #: Why some counters could not be read.
    store_error: str | None


@click.command()
@policy_file
@click.argument("method")
@click.argument("url")
@click.option("--ip", default="127.0.0.1", show_default=True, help="The address it comes from.")
@click.option("-H", "--header", "headers", multiple=True, metavar="'NAME: VALUE'", help="A header.")
@json_option
def explain(
    file: str, method: str, url: str, ip: str, headers: tuple[str, ...], as_json: bool
) -> None:
    """Say which policies in FILE match a request, what it is counted by, and what is left.

    Nothing is charged. URL may be just a path. If the store fails, this still says what matches,
    and exits 1.

    \b
    Example:
      limitgate explain policies.json GET /api/items --ip 203.0.113.7 -H 'X-API-Key: abc'
    """
    request, target = _request(method, url, ip, headers), open_target(file)
    if ip != "unix" and not target.engine.plan().clients.parse(ip).ip():
        raise click.BadParameter(f'{ip!r} is neither an address nor "unix"', param_hint="--ip")
    found = _explained(target, request)
    if target.why_not_running:
        note(f"{target.why_not_running}. This goes by the file.")
    if found.status in (200, None):
        target.note_limits_in_code()
    if as_json:
        print_json(found)
    else:
        _print(found)
    if found.store_error:
        raise click.ClickException(found.store_error)


def _print(found: _Explanation) -> None:
    click.echo(printable(f"Client: {found.client or 'no address'} ({found.client_from})"))
    click.echo(f"Token: {found.token}\n" if found.token else "")
    rows = [
        (
            each.policy + " (shadow)" * each.shadow,
            "yes" if each.matches else "no",
            each.reason
            + (f", tier {each.counter.tier}" if each.counter and each.counter.tier else ""),
            each.counter and f"{each.counter.remaining:,} of {each.counter.limit:,}",
            each.backend or (each.counter and each.counter.summary),
        )
        for each in found.policies
    ]
    print_table(("Policy", "Matches", "Counted by, or why not", "Left", "This request"), rows)
    click.echo("\n" + printable(found.outcome))


def _request(method: str, url: str, ip: str, headers: tuple[str, ...]) -> RequestView:
    lines: dict[str, list[str]] = {}
    for header in headers:
        name, colon, value = header.partition(":")
        if not colon:
            raise click.BadParameter("write it as 'Name: value'", param_hint="-H")
        lines.setdefault(name.strip().lower(), []).append(value.strip())
    if not url.startswith("/"):
        try:
            parts = urlsplit(url if "://" in url else f"//{url}")
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint="URL") from None
        lines.setdefault("host", [parts.netloc.rpartition("@")[2]])
        url = f"{parts.path or '/'}?{parts.query}"
    return DescribedRequest(method.upper(), url, ip, lines)


def _explained(target: Target, request: RequestView) -> _Explanation:
    plan = target.engine.plan()
    matching: dict[Limit, _PolicyResult] = {}
    store_error, skipped = None, ""
    try:
        match = plan.match(request)
        charges = plan.charges(match, request, Overrides())
        claims = plan.claims(match, request, Overrides())
    except (Denied, BadRequest) as error:
        is_denied = isinstance(error, Denied)
        status: int | None = 403 if is_denied else 400
        skipped = "the client is on the deny list" if is_denied else str(error)
        outcome = f"Refused with {status}: {skipped}."
    else:
        for limit, charge in zip(match.limits, charges, strict=True):
            reason = _counted_by(plan, limit, request, charge.key)
            matching[limit] = _PolicyResult(limit.rule.name, True, reason, limit.rule.shadow)
            try:
                matching[limit].counter = _known_counter(target, limit, charge)
            except StoreUnavailable as error:
                store_error = store_error or str(error)
        status, outcome = _outcome(plan, matching)
        for limit, claim in zip(match.shares, claims, strict=False):
            reason = _counted_by(plan, limit, request, claim.key) + f", weight {claim.weight}"
            backend = None if target.why_not_running else limit.fair_share.status()
            name, is_shadow = limit.rule.name, limit.rule.shadow
            matching[limit] = _PolicyResult(name, True, reason, is_shadow, None, backend)
            if status == 200 and not is_shadow and (backend is None or backend.overloaded):
                status = None
                outcome = f"Admitted if it gets a slot from {name} in time, or else 503."
        if skipped := _why_unlimited(plan, request):
            outcome = f"Admitted: {skipped}."
        elif status is None and store_error:
            outcome = "The outcome is not known, as the counters cannot be read."
    if target.unknown_overrides:
        outcome += f" The app's own {', '.join(target.unknown_overrides)} may change that."

    def unmatched(limit: Limit) -> _PolicyResult:
        reason = skipped or "; ".join(plan.why_not(limit, request))
        return _PolicyResult(limit.rule.name, False, reason, limit.rule.shadow)

    tokens = plan.clients.tokens
    return _Explanation(
        status=status,
        outcome=outcome,
        client=request.client.ip(),
        client_from=_client_from(plan, request),
        token=None if tokens is None else tokens.finding(request),
        policies=[matching.get(limit) or unmatched(limit) for limit in plan.all_limits],
        store_error=store_error,
    )


def _known_counter(target: Target, limit: Limit, charge: Charge) -> CounterStatus | None:
    """An unused counter proves nothing in a store that may not be the server's."""
    counter = status_of(target.engine, limit, charge)
    is_unused = not counter.is_in_use and counter.state == "ok"
    return None if is_unused and target.why_not_running else counter


def _outcome(plan: Plan, matching: dict[Limit, _PolicyResult]) -> tuple[int | None, str]:
    counters = [each.counter for each in matching.values() if not each.shadow]
    known = [counter for counter in counters if counter]
    if refusing := [counter for counter in known if counter.state != "ok"]:
        worst = max(refusing, key=lambda counter: counter.retry_after or float("inf"))
        refusal = plan.select(worst.policy).limits[0].rule.refusal
        status = refusal.status if refusal and refusal.status else 429
        return status, f"Refused with {status} by {worst.policy}: {worst.summary}."
    if len(known) < len(counters):
        return None, "Admitted unless a limit is used up, which is not known here."
    if held_for := max((counter.held_for for counter in known), default=0):
        return 200, f"Admitted after a wait of {held_for:.1f} s."
    return 200, "Admitted."


def _why_unlimited(plan: Plan, request: RequestView) -> str:
    if plan.allows(request):
        return "the client is on the allow list"
    return "the path is exempt" if plan.exempts(request) else ""


def _counted_by(plan: Plan, limit: Limit, request: RequestView, key: bytes) -> str:
    sources = limit.policy.key_sources
    address = f"address {request.client.ip() or 'none'}"
    if ":" in request.client.ip():
        address += f" with its /{plan.settings.ipv6_prefix} network"
    if is_keyless(key):
        unverified = " or its token does not verify" * any(each.kind == "claim" for each in sources)
        return f"{address}, as {' or '.join(may_be_missing(limit))} is missing{unverified}"
    return " + ".join(address if each.kind == "ip" else str(each) for each in sources)


def _client_from(plan: Plan, request: RequestView) -> str:
    header = plan.settings.client_ip_header
    if request.client.unnamed:
        return f"a trusted proxy, which gave no usable {header}"
    if plan.clients.trusts(request.peer):
        return f"from {header}, as {request.peer} is a trusted proxy"
    ignored = f"; {header} is ignored, as the peer is not in trusted_proxies"
    return "the peer" + ignored * bool(request.lines(header))
