"""Finding the processes that use a policy file, which are called its users."""

import os

import click

from limitgate._cli.output import note
from limitgate._cli.variables import variables_in
from limitgate._engine.reloading import PolicyFile
from limitgate._engine.server_records import ServerRecord, published
from limitgate._stores import mounts
from limitgate._stores.shm.directory import CAN_SHARE
from limitgate._stores.shm.published_policy import owners


def users_of(path: str) -> list[PolicyFile]:
    """The file under each path by which it is in use, with the given one first."""
    paths = [os.path.abspath(path)]
    if CAN_SHARE:
        theirs = sorted(os.fsdecode(server.path) for server in published())
        paths += [each for each in theirs if os.path.realpath(each) == os.path.realpath(path)]
    files = [PolicyFile(each, {}) for each in dict.fromkeys(paths)]
    return list({file.path: file for file in files if file.is_in_use}.values())


def other_accounts(path: str) -> list[str]:
    """The names of this host's other accounts that seem to run on the file."""
    if not CAN_SHARE:
        return []
    paths = {os.path.abspath(path), os.path.realpath(path)}
    return sorted({name for each in paths for name in owners(mounts.file_identity(each))})


def not_running(path: str) -> str:
    said = f"no process of this user is running on {os.path.abspath(path)}"
    if others := other_accounts(path):
        return f"{said}. It is in use by {' and '.join(others)}: run this as that user"
    return f"{said}. Run this on the server's host, as its user, with its LIMITGATE_RUNTIME_DIR"


def record_of(file: PolicyFile) -> ServerRecord | None:
    """Where a file's users count. If they disagree, LIMITGATE_STORE must pick among them."""
    names = variables_in(file.published_text(), servers := file.servers())

    def stores(among: list[ServerRecord]) -> int:
        return len({(e.store, e.namespace, *map(e.variables.get, names)) for e in among})

    if stores(servers) > 1:
        wanted = os.environ.get("LIMITGATE_STORE") or None
        chosen = [each for each in servers if wanted is not None and each.store == wanted]
        if stores(chosen) != 1:
            pids = ", ".join(map(str, sorted({each.pid for each in servers})))
            raise click.ClickException(
                f"the users of {file.path} (processes {pids}) differ in their store, namespace or "
                "variables. Set LIMITGATE_STORE to the store that you mean, or end the others"
            )
        servers = chosen
    servers.sort(key=lambda each: (each.mode, len(each.overrides), each.pid))
    if any((e.mode, e.overrides) != (servers[0].mode, servers[0].overrides) for e in servers):
        note(f"this file's users differ in their settings; this goes by process {servers[0].pid}.")
    return servers[0] if servers else None
