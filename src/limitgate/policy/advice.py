"""Settings that are valid, and would not do what their writer meant."""

from collections.abc import Callable

from limitgate.errors import Fault
from limitgate.policy.form import Faults, place_of, shown
from limitgate.policy.schema import Policy, Settings


def warnings(settings: Settings) -> list[Fault]:
    found = []
    guards = [policy for policy in settings.policies if _bounds_an_address(policy)]
    for index, policy in enumerate(settings.policies):
        chosen = [] if callable(policy.key) else [str(part) for part in policy.key if part.name]
        if chosen and not _is_covered(policy, guards):
            problem = (
                f"a client can invent values of {chosen[0]} to escape {shown(policy.name)}, and no "
                'policy by address covers the same requests; add one with "key": "ip"'
            )
            found.append(Fault(f"policies[{index}].key", problem))
        if policy.path and all(_is_below(path, settings.exempt) for path in policy.path):
            found.append(Fault(f"policies[{index}].path", "this is exempt, so it never applies"))
    used = {tier for policy in settings.policies for tier in policy.tiers}
    problem = 'no policy has numbers for this tier; add it to a policy\'s "tiers"'
    return found + [Fault(f"tiers.{place_of(n)}", problem) for n in settings.tiers if n not in used]


def check_without_responses(settings: Settings) -> None:
    """Refuse the policies that cannot work for a gate that only decides."""
    faults = Faults()
    problem = "with --forward-auth the gate never sees a response; remove this, or use --upstream"
    for index, policy in enumerate(settings.policies):
        needs = {"count": policy.count, "cost_header": policy.cost_header}
        for field, value in (needs | {"algorithm": policy.algorithm == "concurrency"}).items():
            if value and not policy.manual:
                faults.add(f"policies[{index}].{field}", problem)
    faults.check()


def _bounds_an_address(policy: Policy) -> bool:
    by_address = not callable(policy.key) and [part.kind for part in policy.key] == ["ip"]
    return by_address and policy.mode == "enforce" and policy.algorithm != "concurrency"


def _is_below(path: str, prefixes: tuple[str, ...]) -> bool:
    return any(f"{path}/".startswith(f"{prefix}/") for prefix in prefixes)


def _is_covered(policy: Policy, guards: list[Policy]) -> bool:
    def within(field: Callable[[Policy], tuple[str, ...]], guard: Policy) -> bool:
        return not field(guard) or bool(field(policy) and set(field(policy)) <= set(field(guard)))

    prefixes = tuple(
        prefix.casefold()
        for guard in guards
        if within(lambda each: each.methods, guard) and within(lambda each: each.host, guard)
        for prefix in guard.path or ("",)
    )
    return all(_is_below(path.casefold(), prefixes) for path in policy.path or ("",))
