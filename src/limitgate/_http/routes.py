"""A limit on one route: what the FastAPI, Flask and Django layers share."""

import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Unpack

from limitgate._config.keywords import RouteKeywords
from limitgate._config.quoting import shown
from limitgate._config.schema import Policy
from limitgate._core.errors import PolicyError
from limitgate._engine import serving
from limitgate._engine.limiter import Limiter
from limitgate._engine.plan import Names
from limitgate._engine.terms import Amounts
from limitgate._http.context import CONTEXT, Context, Raw
from limitgate._http.guard import Guard
from limitgate._http.logins import name_in
from limitgate._http.overrides import Terms, taking_request
from limitgate._http.route_guard import RouteGuard
from limitgate._http.route_rates import RouteRates
from limitgate._request.encoding import Key
from limitgate._request.keys import source_of

#: The attribute in which a decorated view or blueprint lists its limits.
LIMITS = "_limitgate_limits"
#: The methods that a limit on a login form does not count.
_READS = ("GET", "HEAD", "OPTIONS")


class LimitKeywords(RouteKeywords, total=False):
    """All that a route limit takes beside its rate."""

    limiter: Limiter | None
    policy: Names
    key: Any
    cost: Any
    tier: Any
    limit: Any
    skip: Any
    login: str | Callable[..., Any] | None
    default: bool


_KEYWORDS = sorted(LimitKeywords.__optional_keys__)


class RouteLimit:
    _takes_default = True

    def __init__(
        self,
        rate: str | None = None,
        *,
        limiter: Limiter | None = None,
        policy: Names = None,
        key: Any = None,
        cost: Any = None,
        tier: Any = None,
        limit: Any = None,
        skip: Any = None,
        login: str | Callable[..., Any] | None = None,
        default: bool = False,
        **options: Unpack[RouteKeywords],
    ) -> None:
        if default and not self._takes_default:
            raise PolicyError("default: this covers a Flask or FastAPI app; here, remove it")
        if default and (limiter is not None or "name" in options):
            raise PolicyError(
                "default: this counts each route apart, which a named policy cannot; "
                "give a rate string, and no name"
            )
        if not (skip is None or callable(skip) or hasattr(skip, "dependency")):
            raise PolicyError(f"skip: {shown(skip)} is not a function; give one of the request")
        self._is_default, self._is_for_logins = default, login is not None
        self._limiter, self._policy = limiter, policy
        self._rate: RouteRates | None = None
        #: The methods that it never counts.
        self._reads = _READS if isinstance(login, str) else ()
        if login is not None:
            key = self._login_key(login, key, options)
        if limiter is None:
            if not isinstance(rate, str | None):
                raise PolicyError(
                    f'{shown(rate)} is not text; give a rate, as in "5/minute; 99/day". '
                    "For one that depends on the request, add limit= with a function"
                )
            if rate is None or policy is not None:
                raise PolicyError('give a rate, as in "5/minute", or limiter= and policy=')
            # A login is counted with the address, so that a stranger cannot lock a user out.
            keyed = options if login is None else {**options, "key": ["ip", "manual"]}
            self._rate = RouteRates(rate, keyed, limit, _KEYWORDS)
        elif rate is not None or options:
            given = ", ".join(options) or "a rate"
            raise PolicyError(f"{given} cannot be given beside limiter=; put it in the policy")
        else:
            limiter._engine.plan().select(policy)
        self._key_parts = None
        if isinstance(key, str | list | tuple):
            self._key_parts, key = Policy("route", 1, 1, key=key).key, None
        self._terms = Terms(key, cost, tier, limit, skip, self._reads)
        #: By route. A rate string's policy is named after its route, so it has a limiter for each.
        self._guards: dict[str, RouteGuard] = {}
        self._binding = threading.Lock()

    def reset(self, key: Key) -> None:
        """Forget a key's usage under this limit, on all of its routes, and lift its ban."""
        for limiter in self._limiters():
            limiter.reset(key, self._policy)

    async def areset(self, key: Key) -> None:
        for limiter in self._limiters():
            await limiter.areset(key, self._policy)

    def refund(self, request: Any) -> None:
        """Take back what this limit charged a request that is being served, as for a good login."""
        for guard in self._guards_met_by(raw := self._raw_of(request)):
            guard.refund(raw[CONTEXT])

    def settle(self, request: Any, cost: Amounts) -> None:
        """Replace what this limit charged a request with its true cost, at any time."""
        for guard in self._guards_met_by(raw := self._raw_of(request)):
            serving.settle(raw, guard.engine, guard.labels(), cost)

    def _guards_met_by(self, raw: Raw) -> list[RouteGuard]:
        context: Context | None = raw.get(CONTEXT)
        met = () if context is None else context.routes
        return [guard for guard in met if guard in self._guards.values()]

    def _counts(self, method: str) -> bool:
        """Whether it counts requests of a method. A default goes on covering the others."""
        if self._rate is not None and (listed := self._rate.methods):
            return method in listed or (method == "HEAD" and "GET" in listed)
        return method not in self._reads

    def _raw_of(self, request: Any) -> Raw:
        raise NotImplementedError

    def _submitted(self, request: Any) -> object:
        """A request's form or JSON body, or a coroutine that gives it."""
        raise NotImplementedError

    def _login_key(
        self, login: object, key: object, options: Mapping[str, object]
    ) -> Callable[[Any], object]:
        if key is not None:
            raise PolicyError("key cannot be given beside login=, which sets it; remove it")
        for name in ("methods", "when", "unless", "replaces"):
            if options.get(name):
                raise PolicyError(
                    f"{name} cannot be given beside login=; remove it. A login form's GET is not "
                    "counted, and skip= spares other requests"
                )
        field = login if isinstance(login, str) else None
        if not field and not callable(login):
            raise PolicyError(f'login: {shown(login)} names no field; write one such as "username"')
        read = self._submitted if field else taking_request(login)
        return lambda request: name_in(read(request), field)

    def _find_routes(self) -> None:
        """Call `bind_all`, where a framework can find its app without a request."""

    def _limiters(self) -> list[Limiter]:
        if self._limiter is not None:
            return [self._limiter]
        self._find_routes()
        if not self._guards:
            raise RuntimeError("this limit is on no route of a running app; reset it from the app")
        return [guard.limiter for guard in list(self._guards.values())]

    def _guard_on(self, route: str, context: Context) -> RouteGuard:
        if (guard := self._guards.get(route)) is None:
            earlier = [each for each in context.routes if each.route == route]
            guard = self._bind(route, earlier, context.guard)
        context.routes += (guard,)
        return guard

    def _bind(self, route: str, earlier: Iterable[RouteGuard], outer: Guard | None) -> RouteGuard:
        """Make the guard for a route, now that its middleware is known."""
        with self._binding:
            if route not in self._guards:
                guard = self._new_guard(route, earlier, outer)
                parts = self._key_parts
                guard.follow(self._terms, source_of(parts, guard.plan().clients) if parts else None)
                guard.is_for_logins = self._is_for_logins
                self._guards[route] = guard
        return self._guards[route]

    def _new_guard(
        self, route: str, earlier: Iterable[RouteGuard], outer: Guard | None
    ) -> RouteGuard:
        if self._rate is None:
            assert self._limiter is not None
            return RouteGuard(self._limiter, route, self._policy, set())
        rates = [each.rates for each in earlier]
        limiter = self._rate.limiter_on(route, rates, outer)
        return RouteGuard(limiter, route, None, self._rate.rates)


def limits_on(holder: object, member: str = "") -> tuple[RouteLimit, ...]:
    """The limits that decorate something, or one of its members, in the order that they apply."""
    return getattr(getattr(holder, member, None) if member else holder, LIMITS, ())


def bind_all(route: str, limits: Iterable[RouteLimit], outer: Guard | None) -> None:
    """Give limits their route, so that a worker can reset and report those it has not served."""
    earlier: list[RouteGuard] = []
    for limit in limits:
        earlier.append(limit._bind(route, earlier, outer))
