"""Describing which requests a ban refuses, and which still pass."""

from limitgate._cli.keys import GivenKey, may_be_missing
from limitgate._config.http import Source
from limitgate._engine.limits import Limit
from limitgate._engine.plan import Plan
from limitgate._request.encoding import is_keyless

DENY_INSTEAD = 'list it under "deny" in the file, and reload on each host'

_BY_ADDRESS, _GLOBAL = (Source("ip"),), (Source("global"),)
_KEYED_BY_CODE = "those for which an app's code gives this key"


def refused(plan: Plan, given: GivenKey, limit: Limit, key: bytes) -> str:
    """The requests that a ban of this counter refuses."""
    is_by_address = limit.policy.key == _BY_ADDRESS
    if is_keyless(key):
        whose = f"those without {' or '.join(may_be_missing(limit)) or 'a key from the code'}"
    elif limit.policy.manual or (is_by_address and not (given.client.key or given.is_fingerprint)):
        whose = _KEYED_BY_CODE
    elif is_by_address or limit.policy.key == _GLOBAL:
        whose = "all"
    else:
        whose = f"those with this {_key_of(limit)}"
    tests = [each.why for each in limit.conditions if not limit.policy.manual]
    tests += [f"{each.rule.name} does not replace it" for each in _replacers(plan, limit)]
    return f"{whose}, if {' and '.join(tests)}" if tests else whose


def why_none(limit: Limit) -> str:
    """Why a policy has no counter to ban."""
    if limit.rule.shadow:
        return "it is in shadow"
    if limit.policy.key == _GLOBAL:
        return "it counts everyone together"
    return f"it counts by {_key_of(limit)}"


def warnings(
    plan: Plan, given: GivenKey, scopes: dict[Limit, list[str]], has_live_counter: bool
) -> list[str]:
    found, every_scope = [], [scope for each in scopes.values() for scope in each]
    if not has_live_counter:
        found.append("this key had no live counter under these policies; check that it is right.")
    if set(every_scope) == {_KEYED_BY_CODE}:
        found.append("a gate or a middleware counts no request by this key, and so refuses none.")
    elif given.client.key and "all" not in every_scope:
        found.append(f"its other requests still pass. To refuse them all, {DENY_INSTEAD}.")
    if given.client.trusted:
        found.append("this is a trusted proxy, so the clients that it names still pass.")
    if plan.settings.exempt:
        found.append("exempt paths stay open to it.")
    if plan.settings.allow and (plan.settings.allow.values or not given.client.key):
        found.append("any of its requests that the allow list covers still pass.")
    return found


def _replacers(plan: Plan, limit: Limit) -> list[Limit]:
    name = limit.policy.name.casefold()
    return [each for each in plan.limits if name in map(str.casefold, each.policy.replaces)]


def _key_of(limit: Limit) -> str:
    return " + ".join(map(str, limit.policy.key_sources))
