"""A route limit's rate string, which becomes a limiter once its route and middleware are known."""

from collections.abc import Iterable, Mapping
from typing import Any

from limitgate._config import shorthand
from limitgate._config.durations import Rate, read_rates
from limitgate._config.schema import Settings
from limitgate._core.errors import PolicyError, StoreUnavailable
from limitgate._core.logs import Notice
from limitgate._engine.limiter import Limiter
from limitgate._engine.making import engine_for, read_settings, store_url_for
from limitgate._http.guard import Guard
from limitgate._stores import choice

_log_no_store = Notice("Requests to %s get 503: %s", every_s=60)


class RouteRates:
    def __init__(
        self, rate: str, options: Mapping[str, Any], limit: object, keywords: Iterable[str]
    ) -> None:
        """Checks all that it can where the limit is written. `keywords` are those to suggest."""
        if options.keys() & {"path", "host"}:
            raise PolicyError("a route limit covers its route; leave path and host out")
        fields, given = shorthand.split_options(options, keywords)
        given.pop("clock", None)
        if not (callable(limit) or hasattr(limit, "dependency")):
            fields["limit"] = limit  # A fixed one contradicts the rate.
        policies = shorthand.from_rates(rate, fields)
        Settings.read({**given, "policies": policies})
        self._rate, self._options = rate, options
        self.rates = set(read_rates(rate))
        #: The methods that it counts, if it lists any.
        self.methods = set(policies[0].methods)
        #: By middleware. A limit with a name has one limiter for all of its routes there.
        self._named: dict[Guard | None, Limiter] = {}
        choice.follow_predecessor()

    def limiter_on(self, route: str, earlier: Iterable[set[Rate]], outer: Guard | None) -> Limiter:
        if outer in self._named:
            return self._named[outer]
        name = self._name_on(route, earlier)
        options = {**(outer.engine.inheritance() if outer else {}), **self._options}
        file = outer.engine.file if outer else None
        settings, clock = read_settings(self._rate, options, name)
        url = store_url_for(settings, clock is not None)
        try:
            engine = engine_for(settings, url, clock, file.path if file else None)
        except StoreUnavailable as error:
            _log_no_store(name, error)  # The request is answered without the cause.
            raise
        if outer is not None:
            outer.engine.route_engines.add(engine)
        limiter = Limiter._around(engine)
        if "name" in self._options:
            self._named[outer] = limiter
        return limiter

    def _name_on(self, route: str, earlier: Iterable[set[Rate]]) -> str:
        """Equal rates on one route, as by address and by user, are told apart by their order."""
        equals = sum(not each.isdisjoint(self.rates) for each in earlier)
        return f"{route} #{equals + 1}" if equals else route
