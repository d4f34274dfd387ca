"""What a reload may not do to the processes that run on a policy file."""

from collections.abc import Mapping

from limitgate._config import needs
from limitgate._config.form import Faults
from limitgate._config.schema import Settings
from limitgate._engine.server_records import ServerRecord, checksum

FIXED_AT_START = ("store", "capacity")


def fixed_in(settings: Settings, overrides: Mapping[str, object]) -> dict[str, str]:
    """A `checksum` of each setting that comes from the file, and that no reload can change."""
    names = [name for name in FIXED_AT_START if overrides.get(name) is None]
    return {name: checksum(str(getattr(settings, name))) for name in names}


def check_same_store(in_use: list[dict[str, str]], wanted: dict[str, str]) -> None:
    """Servers that started at different times may differ, and any one's value will do."""
    faults = Faults()
    for name, value in wanted.items():
        values = {each[name] for each in in_use if name in each}
        if values and value not in values:
            faults.add(name, "a reload cannot change this; restore it, or restart")
    faults.check()


def check_usable(settings: Settings, users: list[ServerRecord]) -> None:
    if not all(server.sees_responses for server in users):
        needs.check_without_responses(settings)
    if any(server.store is None for server in users):
        needs.check_without_store(settings)
    for server in users:
        check_bodies(settings, server.without_bodies)


def check_bodies(settings: Settings, names: frozenset[str]) -> None:
    """`names` are as in `ServerRecord.without_bodies`."""
    chosen = [
        each for each in settings.policies if not names.isdisjoint(("", each.name.casefold()))
    ]
    needs.check_without_bodies(chosen, "Django's middleware" if "" in names else "a route limit")
