"""Opening the policies and the store that the servers on a policy file are using."""

import logging
import os
from typing import NamedTuple

import click

from limitgate._cli import running
from limitgate._cli.output import note
from limitgate._cli.variables import adopt_variables
from limitgate._config import files
from limitgate._config.schema import Settings
from limitgate._core.errors import PolicyError
from limitgate._core.logs import log
from limitgate._engine.engine import Engine
from limitgate._engine.factory import engine_following
from limitgate._engine.reloading import PolicyFile
from limitgate._engine.server_records import ServerRecord
from limitgate._stores import choice

# Code can override these, and the command line cannot learn with what.
_HIDDEN_OVERRIDES = ("allow", "deny", "exempt", "jwt", "refusal", "tiers", "trusted_proxies")


class Target(NamedTuple):
    """What a command acts on."""

    engine: Engine
    #: Why the store may not be the server's; empty if a server runs and has named it.
    why_not_running: str
    #: The settings that the server's code has overridden with values that are unknown here.
    unknown_overrides: list[str]
    #: False if only gates run on the file.
    may_be_an_app: bool = True

    def require_running(self) -> None:
        if self.why_not_running:
            raise click.ClickException(self.why_not_running)

    def confirm_store(self, has_live_counter: bool) -> None:
        """With no server to name the store, only a live counter shows that it is the right one."""
        if not has_live_counter:
            self.require_running()
        elif self.why_not_running:
            note(f"{self.why_not_running}. This goes by the file, whose store has live counters.")

    def note_limits_in_code(self) -> None:
        """For an answer that could be read as "nothing refuses this client"."""
        if self.may_be_an_app:
            note("this leaves out any limits in an app's code, such as rate strings on routes.")


def open_target(path: str, expects_edits: bool = False) -> Target:
    """An engine on the policies and the store that are in use. It publishes nothing."""
    users = running.users_of(path)
    if len(users) > 1 and users[0].path != os.path.abspath(path):
        paths = " and ".join(each.path for each in users)
        raise click.ClickException(f"servers run on this file as {paths}; give one of those")
    if users and (server := running.record_of(users[0])) is not None:
        file, settings = _as_running(users[0], server)
        if not expects_edits and _read_or_none(file.path) != file.text_in_force:
            note(f"{file.path} has changed since it was loaded; reload to apply it.")
        if choice.chosen_url(False, settings, has_clock=False) != server.store:
            note("THE SERVER DOES NOT USE THIS SHELL'S LIMITGATE_STORE. This goes by the server's.")
        unknown = [name for name in _HIDDEN_OVERRIDES if name in server.overrides]
        if unknown:
            note(f"the app's code overrides {', '.join(unknown)}, and this goes by the file's.")
        has_app = not all(each.is_gate for each in users[0].servers())
        return Target(_engine(file, settings, is_store_known=True), "", unknown, has_app)
    engine = _engine(PolicyFile(path, {}, is_private=True), files.load(path), is_store_known=False)
    target = Target(engine, running.not_running(path), [])
    if running.other_accounts(path) and engine.store.batcher is None:
        target.require_running()  # Any table of this user's is left from an earlier run.
    return target


def _as_running(found: PolicyFile, server: ServerRecord) -> tuple[PolicyFile, Settings]:
    """The file and its settings, with the variables, mode and overrides of a server."""
    adopt_variables([server], found.published_text())
    os.environ["LIMITGATE_MODE"] = server.mode
    overrides = {**server.overrides, "namespace": server.namespace}
    file = PolicyFile(found.path, {name: value for name, value in overrides.items() if value})
    settings = file.published()
    assert settings is not None  # `found` keeps the shared file.
    return file, settings.changed(store=server.store)


def _engine(file: PolicyFile, settings: Settings, is_store_known: bool) -> Engine:
    url = choice.chosen_url(is_store_known, settings, has_clock=False)
    if url == "memory://":
        raise click.ClickException("the store is memory://, which no other process can see")
    # An answer from this host's fallback would be mistaken for Redis's own.
    settings = settings.changed(on_store_error="deny", store_timeout=max(settings.store_timeout, 5))
    engine = engine_following(file, settings, is_store_known)
    # A failure of the store ends the command with its cause. What is logged is meant for servers.
    log.setLevel(logging.CRITICAL)
    return engine


def _read_or_none(path: str) -> bytes | None:
    try:
        return files.read_file(path)
    except PolicyError:
        return None
