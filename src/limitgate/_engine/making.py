"""Making an engine: for limits written in code, or for a policy file."""

import collections
from typing import Any, NamedTuple

from limitgate._config import shorthand
from limitgate._config.schema import Settings
from limitgate._engine import claims, handler_limits
from limitgate._engine.engine import Clock, Engine
from limitgate._engine.homes import Home
from limitgate._engine.places import Place
from limitgate._engine.plan import Plan
from limitgate._engine.reloading import PolicyFile
from limitgate._stores import choice

# The first engine of each limit that a handler makes. Those that follow last for one request each,
# and this one keeps their store open and their policies in the metrics.
_kept: "collections.OrderedDict[object, Engine]" = collections.OrderedDict()
_MOST_KEPT = 1000


class Route(NamedTuple):
    """Where a rate string applies."""

    name: str
    #: Whether it leaves its name in a named store to an equal limit on a route of the same name.
    gives_way: bool
    #: The policy file of its middleware, whose table takes the place of the default store.
    file: str | None


def engine_in_code(
    policies: object,
    options: dict[str, Any],
    place: Place,
    route: Route | None = None,
    *,
    is_named: bool = True,
) -> Engine:
    """For policies, or a rate string that may be on a route, and keyword arguments."""
    clock, from_rates = options.pop("clock", None), isinstance(policies, str)
    if isinstance(policies, str):
        fields, options = shorthand.split_options(options)
        policies = shorthand.from_rates(policies, fields, route.name if route else "")
        is_named = "name" in fields
    settings = Settings.read({**options, "policies": policies})
    url = choice.chosen_url(settings.store is not None, settings, clock is not None)
    plan = Plan(settings, "" if url or is_named else place.scope, applies_all=from_rates)
    if url and not is_named:
        is_second = route is not None and route.gives_way
        if is_second or claims.must_give_way(plan, url, place, route is not None):
            plan = Plan(settings, place.digest(), applies_all=from_rates)
    claims.claim(plan, url, place, is_named, route is not None)
    path = route.file if route and url is None else None
    wants_own_store = clock is not None or (settings.store == "memory://" and not route)
    if place.is_in_handler and not wants_own_store:
        terms = url, path, settings.capacity, settings.on_store_error, settings.store_timeout
        key = (place.scope, *terms, *(limit.rule.label for limit in plan.limits))
        engine = _keep(key, _engine(plan, url, path, None, like=_kept.get(key)))
        for limit in plan.limits if url != "memory://" else ():
            handler_limits.note(limit.rule.name, limit.rule.label)
    else:
        engine = _engine(plan, url, path, clock)
    engine.place = place
    return engine


def engine_on_file(path: str, overrides: dict[str, Any], checks_store: bool = False) -> Engine:
    """Publishes the file once it has proved usable."""
    clock, store_in_code = overrides.pop("clock", None), overrides.get("store") is not None
    settings = (file := PolicyFile(path, overrides, is_private=choice.is_test_run())).read()
    engine = engine_following(file, settings, store_in_code, clock)
    if checks_store:  # `engine.plan` would take up what the file's running users have.
        engine.store.check([limit.rule for limit in engine._plan.limits])
    engine._plan.version = file.start()
    if clock is None or store_in_code:
        file.announce(Home(engine.store_url, overrides.get("namespace")))
    if Place().is_in_handler:
        _keep((file.path, engine.store_url, settings.namespace), engine)
    return engine


def engine_following(
    file: PolicyFile, settings: Settings, store_in_code: bool, clock: Clock | None = None
) -> Engine:
    """For a file that has been read. This publishes nothing."""
    url = choice.chosen_url(store_in_code, settings, clock is not None)
    return Engine(Plan(settings, "", version=file.version), url, file, clock)


def _engine(
    plan: Plan, url: str | None, path: str | None, clock: Clock | None, like: Engine | None = None
) -> Engine:
    """It counts where `like` does, or else in the table of the file at `path`, or else at `url`."""
    store = like._opened if like else None
    if store is None and path is not None:
        store = choice.open_store(None, plan.settings, path, clock)
    return Engine(plan, url, None, clock, store)


def _keep(key: object, engine: Engine) -> Engine:
    _kept.setdefault(key, engine)
    if len(_kept) > _MOST_KEPT:
        _kept.popitem(last=False)
    return engine
