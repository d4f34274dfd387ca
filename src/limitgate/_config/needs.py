"""What some policies need of the adapter or the store that they run on."""

from collections.abc import Iterable, Iterator

from limitgate._config.form import Faults
from limitgate._config.quoting import shown
from limitgate._config.schema import Policy, Settings
from limitgate._core.errors import Fault, PolicyError

BODY_REMEDY = "apply it in the ASGI or WSGI middleware, or in the gate with --upstream"
_DAY_S = 86_400


def check_without_responses(settings: Settings) -> None:
    """Refuse the policies that cannot work for a gate that only decides."""
    faults = Faults()
    problem = "with --forward-auth the gate never sees a response; remove this, or use --upstream"
    for index, policy in enumerate(settings.policies):
        needs = {"count": policy.count, "cost_header": policy.cost_header}
        holds_slots = policy.algorithm in ("concurrency", "fair-share")
        for field, value in (needs | {"algorithm": holds_slots}).items():
            if value and not policy.manual:
                faults.add(f"policies[{index}].{field}", problem)
    faults.check()
    check_without_bodies(settings.policies, "the gate with --forward-auth")


def check_without_bodies(policies: Iterable[Policy], adapter: str) -> None:
    for policy in policies:
        for field in policy.body_fields():
            problem = f"{shown(policy.name)} needs the body, which {adapter} does not read"
            raise PolicyError(f"{field}: {problem}; {BODY_REMEDY}")


def check_without_store(settings: Settings) -> None:
    """Refuse the policies that cannot work on the default store."""
    if faults := list(needing_a_store(settings)):
        raise PolicyError(faults)


def needing_a_store(settings: Settings) -> Iterator[Fault]:
    for index, policy in enumerate(settings.policies):
        if policy.calendar and policy.window >= _DAY_S:
            problem = (
                "the default store is in memory, so a restart could reset the quota "
                f'{shown(policy.name)}; set "store" or LIMITGATE_STORE to a directory such as '
                '"file:///var/lib/app/limits", or to a Redis URL'
            )
            yield Fault(f"policies[{index}].calendar", problem)
