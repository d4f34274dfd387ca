"""`limitgate ban`."""

import click
import msgspec

from limitgate._cli import ban_scope
from limitgate._cli.ban_scope import DENY_INSTEAD
from limitgate._cli.counter_status import status_of
from limitgate._cli.keys import GivenKey
from limitgate._cli.options import (
    json_option,
    key_arguments,
    policy_file,
    policy_option,
    read_seconds,
)
from limitgate._cli.output import format_duration, note, print_json, print_table
from limitgate._cli.target import Target, open_target
from limitgate._config.durations import microseconds
from limitgate._core.charges import Charge
from limitgate._core.errors import StoreUnavailable
from limitgate._engine.limits import Limit
from limitgate._engine.plan import Plan
from limitgate._request.lists import Lists
from limitgate._stores.remote import BAN, bans_of


class _PolicyBan(msgspec.Struct):
    policy: str
    banned: bool
    #: Which of the client's requests it now refuses, or why none.
    requests: str


@click.command()
@policy_file
@key_arguments
@click.option(
    "--for", "seconds", type=read_seconds, required=True, metavar="TIME", help="Such as 1h."
)
@policy_option
@json_option
def ban(
    file: str, key: tuple[str, ...], seconds: float, policy: tuple[str, ...], as_json: bool
) -> None:
    """Refuse KEY under the policies in FILE, on every host that shares the store.

    KEY is as for `show`. A longer ban stays as it is, and `unban` lifts either. This lists what
    each policy now refuses, and exits 1 if none would refuse anything.

    \b
    Example:
      limitgate ban policies.json 203.0.113.7 --for 1h
    """
    target = open_target(file)
    try:
        _ban(target, GivenKey(target, key, policy), seconds, as_json)
    except StoreUnavailable as error:
        raise click.ClickException(
            f"{str(error).rstrip('.')}. The ban is not confirmed. To refuse a client without the "
            f"store, {DENY_INSTEAD}"
        ) from None


def _ban(target: Target, given: GivenKey, seconds: float, as_json: bool) -> None:
    engine = target.engine
    plan = engine.plan()
    _check_limits_apply(plan, given)
    charges: list[Charge] = []
    scopes: dict[Limit, list[str]] = {limit: [] for limit in given.limits}
    has_live_counter, lengths = False, []
    for limit, data in given.counters:
        charge = Charge(limit.rule, data, 1)
        is_live = (before := status_of(engine, limit, charge)).is_in_use
        has_live_counter |= is_live
        if not limit.rule.shadow and given.fits(limit, data, is_live):
            charges.append(charge)
            lengths.append(max(seconds, (before.state == "banned" and before.retry_after) or 0))
            scopes[limit].append(ban_scope.refused(plan, given, limit, data))
    bans = [
        _PolicyBan(limit.rule.name, bool(found), "; and ".join(found) or ban_scope.why_none(limit))
        for limit, found in scopes.items()
    ]
    if not has_live_counter and not given.are_limits_named and (mistake := given.likely_mistake()):
        raise click.ClickException(
            f"nothing was banned: {mistake}. If that is the very key, name its policy with --policy"
        )
    if not charges:
        reasons = "; ".join(f"{each.policy}: {each.requests}" for each in bans)
        raise click.ClickException(
            f"no policy can refuse this key ({reasons or 'there is none'}). "
            f"To refuse a client, {DENY_INSTEAD}"
        )
    target.confirm_store(has_live_counter)
    engine.store.run(BAN, bans_of(charges, microseconds(seconds)))

    is_shared = engine.store.batcher is not None
    warnings = ban_scope.warnings(plan, given, scopes, has_live_counter)
    if max(lengths) > seconds:
        warnings.append(
            f"an earlier ban stays, for {format_duration(max(lengths))}; `unban` lifts it."
        )
    seconds = min(lengths)
    if as_json:
        hosts = "all" if is_shared else "this"
        content = {"seconds": seconds, "hosts": hosts, "policies": bans, "warnings": warnings}
        return print_json(content)
    where = "every host that shares this Redis" if is_shared else "this host"
    click.echo(f"Banned for {format_duration(seconds)}, on {where}.\n")
    rows = [(each.policy, "yes" if each.banned else "no", each.requests) for each in bans]
    print_table(("Policy", "Banned", "Which requests, or why not"), rows)
    for warning in warnings:
        note(warning)


def _check_limits_apply(plan: Plan, given: GivenKey) -> None:
    if plan.mode != "enforce":
        problem = f'the mode is "{plan.mode}", in which no policy refuses'
    elif plan.settings.allow and any(
        Lists([plan.settings.allow], plan.clients).sources_listing(plan.clients.parse(part), part)
        for part in given.parts
    ):
        problem = "this key is on the allow list, and so skips every policy"
    else:
        return
    raise click.ClickException(f"{problem}. To refuse a client, {DENY_INSTEAD}")
