"""Making an engine: for limits written in code, or for a policy file.

A counter belongs to its policy's name, namespace and algorithm. `shorthand` names the policies
that have no name, after what they say.
"""

from collections.abc import Callable, Hashable
from typing import Any

from limitgate._config import needs, shorthand
from limitgate._config.quoting import shown
from limitgate._config.schema import Policy, Settings
from limitgate._core.errors import PolicyError
from limitgate._core.process import members, process
from limitgate._engine import call_sites, locations
from limitgate._engine.call_sites import CallSite
from limitgate._engine.engine import Clock, Engine
from limitgate._engine.plan import Plan
from limitgate._engine.reloading import PolicyFile
from limitgate._engine.server_records import ServerRecord
from limitgate._stores import choice
from limitgate._stores.shm.keep_list import follow_predecessor

_MOST_KEPT = 1000
_UNNAMED_STORES = (None, "memory://")
#: A route limit with one of these opens a store of its own.
_STORE_OPTIONS = frozenset(("store", "clock", "capacity", "on_store_error", "store_timeout"))


def set_up(limiter: Any, policies: object, options: dict[str, Any], site: CallSite) -> None:
    """Give a `Limiter` its engine."""
    settings, clock = read_settings(policies, options)
    url, from_rates = store_url_for(settings, clock is not None), isinstance(policies, str)
    is_unnamed, scope = from_rates and "name" not in options, ""
    if is_unnamed and url in _UNNAMED_STORES:  # In a named store, other programs must find it.
        scope = call_sites.scope_of(site, [policy.name for policy in settings.policies])
    plan = Plan(settings, scope, applies_all=from_rates)
    limiter._engine = _engine(plan, url, clock, None, site)
    if is_unnamed and not _is_private(settings, clock) and not process.in_test_run:
        call_sites.check_is_meant_to_share(limiter, site)


def read_settings(policies: object, options: dict[str, Any]) -> tuple[Settings, Clock | None]:
    """From policies or a rate string, and keyword arguments."""
    options = dict(options)
    clock = options.pop("clock", None)
    if isinstance(policies, str):
        fields, options = shorthand.split_options(options)
        policies = shorthand.from_rates(policies, fields)
    return Settings.read({**options, "policies": policies}), clock


def store_url_for(settings: Settings, has_clock: bool) -> str | None:
    """For settings that are written in code. `None` is the default store."""
    return choice.chosen_url(settings.store is not None, settings, has_clock)


def engine_for_middleware(settings: Settings, clock: Clock | None, is_named: bool) -> Engine:
    """Unnamed middlewares that count in different ways never share, though their names be equal."""
    url = store_url_for(settings, clock is not None)
    traits = {} if is_named else shorthand.traits_of(settings.policies[0])
    # In a named store, stored counts and other programs go by the name alone.
    names = {name: getattr(value, "co_qualname", value) for name, value in traits.items()}
    plan = Plan(settings, str(names) if names and url in _UNNAMED_STORES else "", applies_all=True)
    if not (is_named or _is_private(settings, clock) or process.in_test_run):
        seen: dict[object, object] = process.kept("middlewares' traits", dict)
        for rule in (limit.rule for limit in plan.limits):
            if seen.setdefault((url, rule.label), traits) != traits:
                raise PolicyError(
                    f"two middlewares go by {shown(rule.name)}, and so would share their counters, "
                    "but they count in different ways. Give each its own name="
                )
    return _engine(plan, url, clock, None, None)


def engine_on_route(
    policies: list[Policy], options: dict[str, Any], outer: Engine | None, sibling: Engine | None
) -> Engine:
    """Adds a route limit's policies to the store of its other routes, or of its middleware."""
    settings, clock = read_settings(policies, (outer.inheritance() if outer else {}) | options)
    url = store_url_for(settings, clock is not None)
    if beside := sibling or (outer if _STORE_OPTIONS.isdisjoint(options) else None):
        engine = Engine(Plan(settings, "", applies_all=True), url, None, clock, beside._opened)
        engine.store.resume(engine.rules())
    else:
        file = outer.file.path if outer and outer.file and url is None else None
        engine = _engine(Plan(settings, "", applies_all=True), url, clock, file, None)
    if outer is not None:
        outer.route_engines.add(engine)
    return engine


def check_route(
    policies: list[Policy], options: dict[str, Any], middleware: Callable[[], Any]
) -> None:
    """Raise now what `engine_on_route` would at a request. `middleware` gives a guard, if known."""
    settings, clock = read_settings(policies, options)
    follow_predecessor()
    faults = list(needs.needing_a_store(settings))
    if faults and store_url_for(settings, clock is not None) is None:
        guard = middleware()
        if guard is None or guard.engine.store_url is None:
            raise PolicyError(faults)


def engine_on_file(path: str, overrides: dict[str, Any], checks_store: bool = False) -> Engine:
    """Publishes the file once it has proved usable."""
    clock, store_in_code = overrides.pop("clock", None), overrides.get("store") is not None
    is_private = process.in_test_run
    file = PolicyFile(
        path if is_private else locations.for_this_server(path), overrides, is_private
    )
    settings = file.read()
    engine = engine_following(file, settings, store_in_code, clock)
    if checks_store:  # `engine.plan` would take up what the file's running users have.
        engine.store.check([limit.rule for limit in engine._plan.limits])
    engine._plan.version = file.start()
    if clock is None or store_in_code:
        file.announce(ServerRecord(engine.store_url, overrides.get("namespace")))
    if clock is None and not is_private:
        _keep((file.path, engine.store_url, settings.namespace), engine)
    return engine


def engine_following(
    file: PolicyFile, settings: Settings, store_in_code: bool, clock: Clock | None = None
) -> Engine:
    """For a file that has been read. This publishes nothing."""
    url = choice.chosen_url(store_in_code, settings, clock is not None)
    return Engine(Plan(settings, "", version=file.version), url, file, clock)


def close(engine: Engine) -> None:
    """Closes the route limits under its middleware too."""
    for each in [engine, *members(engine.route_engines)]:
        _first_engines().pop(each.key, None)
        each.close()


def _engine(
    plan: Plan, url: str | None, clock: Clock | None, file: str | None, site: CallSite | None
) -> Engine:
    settings, store = plan.settings, None
    key: Hashable = None
    if not _is_private(settings, clock):
        terms = url, file, settings.capacity, settings.on_store_error, settings.store_timeout
        key = (*terms, *(limit.rule.label for limit in plan.limits))
        if process.in_test_run:
            # A test's limiter shares with nobody, but a handler's must hold between requests.
            key = (key, str(site)) if site and not site.module and url == "memory://" else None
    if (like := _first_engines().get(key)) is not None:
        store = like._opened
    elif file is not None:
        store = choice.open_store(None, settings, file, clock)
    engine = Engine(plan, url, None, clock, store)
    if key is not None:
        _keep(key, engine)
    return engine


def _is_private(settings: Settings, clock: Clock | None) -> bool:
    """Whether the code has asked for a store of its own."""
    return clock is not None or settings.store == "memory://"


def _keep(key: Hashable, engine: Engine) -> None:
    engine.key, kept = key, _first_engines()
    kept.setdefault(key, engine)
    if len(kept) > _MOST_KEPT:
        kept.pop(next(iter(kept)), None)


def _first_engines() -> dict[Hashable, Engine]:
    """A handler may make a limiter for each request. The first keeps its store and its metrics."""
    return process.kept("first engines", dict)
