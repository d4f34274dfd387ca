"""A limit on a route: what the adapters for FastAPI, Flask and Django share.

A limit is checked when it is made. Its policies are named after their route, and count in the store
of the middleware further out, so it gets a `RouteGuard` for each route once both are known.
"""

import contextlib
import functools
import inspect
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Any, Self, Unpack

from limitgate._config import needs, shorthand
from limitgate._config.durations import read_rates
from limitgate._config.keywords import Duration, RouteKeywords
from limitgate._config.quoting import shown
from limitgate._config.schema import Policy
from limitgate._core.calendars import USUAL_ANCHOR
from limitgate._core.decision import Decision, RateLimited
from limitgate._core.errors import PolicyError, StoreUnavailable
from limitgate._core.logs import Notice
from limitgate._core.process import process
from limitgate._core.view import RequestView
from limitgate._engine import factory, serving
from limitgate._engine.limiter import Limiter
from limitgate._engine.plan import Names
from limitgate._engine.steps import run_async, run_blocking
from limitgate._engine.terms import Amounts
from limitgate._http.context import CONTEXT, Context
from limitgate._http.guard import Guard
from limitgate._http.logins import login_key
from limitgate._http.overrides import Terms, Values, is_function
from limitgate._http.route_guard import RouteGuard
from limitgate._request.encoding import Key

#: The attribute in which a decorated view or blueprint lists its limits.
LIMITS = "_limitgate_limits"
#: The methods that a limit on a login form does not count.
_READS = ("GET", "HEAD", "OPTIONS")
#: `reset` and `ban` reach these windows of a rate function, even before it has given them here.
_USUAL_WINDOWS = sorted(each.window for each in read_rates("1/s; 1/m; 1/h; 1/d; 1/month; 1/year"))

_log_no_store = Notice("Requests to %s get 503: %s", every_s=60)

#: A rate string, or a function that gives one.
RateOrFunction = str | Callable[..., Any] | None
#: The windows that a rate function has given, in order. A rate string has none.
Windows = tuple[float, ...]


class LimitKeywords(RouteKeywords, total=False):
    """All that a route limit takes beside its rate."""

    #: In place of a rate: a `Limiter` whose policies apply.
    limiter: Limiter | None
    #: The name or names of those policies. A limiter with only one needs none.
    policy: Names
    #: A function, or a key such as "header:X-API-Key". By default, the client's address.
    key: Any
    #: What a request is charged, or a function that gives that. By default, 1.
    cost: Any
    #: The name of one of `tiers`, or a function that gives it.
    tier: Any
    #: A function whose number replaces the rate's, unless it is `None`.
    limit: Any
    #: Where the periods of a `calendar` start, or a function that gives that.
    anchor: Any
    #: A function that returns true for a request that is not to be counted.
    skip: Any
    #: The field that holds a login's user name, or a function that gives the name.
    login: str | Callable[..., Any] | None
    #: Gives the response to this limit's refusal, or `None`, from the request and the `Decision`.
    on_limited: Callable[[Any, Decision], Any] | None
    #: On a FastAPI or Flask app, router or blueprint: counts each route that has no other limit.
    default: bool


class RouteLimit:
    _takes_default = True

    def __init__(
        self,
        rate: RateOrFunction = None,
        *,
        limiter: Limiter | None = None,
        policy: Names = None,
        key: Any = None,
        cost: Any = None,
        tier: Any = None,
        limit: Any = None,
        anchor: Any = None,
        skip: Any = None,
        login: str | Callable[..., Any] | None = None,
        on_limited: Callable[[Any, Decision], Any] | None = None,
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
        for name, hook in {"skip": skip, "on_limited": on_limited}.items():
            if not (hook is None or is_function(hook)):
                raise PolicyError(
                    f"{name}: {shown(hook)} is not a function; give one of the request"
                )
        self._rate, self._limiter, self._policy = rate, limiter, policy
        self._is_default, self._on_limited = default, on_limited
        self._has_rate_function = is_function(rate)
        #: What makes two limits on one route equal. All rate functions are.
        self._rates: set[object] = {"a function"} if self._has_rate_function else set()
        #: The methods that it counts, if it lists any, and those that it never counts.
        self._methods: tuple[str, ...] = ()
        self._reads = _READS if isinstance(login, str) else ()
        if login is not None:
            key = login_key(login, self._submitted, {**options, "key": key})
        if limiter is None:
            fields: dict[str, Any] = dict(options)
            if login is not None:  # With the address, so that a stranger cannot lock a user out.
                fields["key"] = ["ip", "manual"]
            if is_function(anchor):
                fields["anchor"] = _usual_anchor
            elif anchor is not None:
                fields["anchor"], anchor = anchor, None
            self._read(fields, limit)
        elif rate is not None or options:
            given = ", ".join(options) or "a rate"
            raise PolicyError(f"{given} cannot be given beside limiter=; put it in the policy")
        else:
            chosen = limiter._engine.plan().select(policy)
            names = frozenset(each.rule.name.casefold() for each in chosen.limits)
            limiter._engine.forbid_bodies(names)
            if anchor is not None:
                chosen.check_takes_anchor()
        number = rate if self._has_rate_function else limit
        self._terms = Terms(key, cost, tier, number, anchor, skip, self._reads)
        self._terms.is_for_logins = login is not None
        #: By middleware, or else under the limit itself. They go when their app does.
        self._guards = weakref.WeakKeyDictionary[Any, dict[tuple[str, Windows], RouteGuard]]()
        self._binding = threading.RLock()
        #: The resets and bans of a test that has yet to send its first request.
        self._postponed: list[Callable[[], None]] = []

    def _read(self, options: Any, limit: object) -> None:
        """Check the rate, with the fields and settings beside it."""
        if not (self._has_rate_function or isinstance(self._rate, str)) or self._policy is not None:
            raise PolicyError(
                'give a rate, as in "5/minute; 99/day", a function for one, or limiter= and policy='
            )
        if options.keys() & {"path", "host"}:
            raise PolicyError("a route limit covers its route; leave path and host out")
        if limit is not None and (self._has_rate_function or not is_function(limit)):
            raise PolicyError("limit: the rate sets this; remove it, or change the rate")
        offered = sorted(LimitKeywords.__optional_keys__)
        self._fields, self._settings = shorthand.split_options(options, offered)
        policies = self._policies("", (86_400,))
        needs.check_without_bodies(policies, "a route limit")
        factory.check_route(policies, self._settings, self._declared_middleware)
        self._methods = policies[0].methods
        self._rates.update(read_rates(self._rate) if isinstance(self._rate, str) else ())

    def __deepcopy__(self, memo: object) -> Self:
        """Like a function, a limit is its own copy. Class-based routers copy their dependencies."""
        return self

    def reset(self, key: Key) -> None:
        """Forget a key's usage under this limit, on all of its routes, and lift its ban."""
        for limiter in self._limiters(self.reset, key):
            limiter.reset(key, self._policy)

    async def areset(self, key: Key) -> None:
        """`reset`, without blocking the event loop."""
        for limiter in self._limiters(self.reset, key):
            await limiter.areset(key, self._policy)

    def ban(self, key: Key, length: Duration) -> None:
        """Refuse a key on all of this limit's routes, for seconds or a time such as "1h"."""
        for limiter in self._limiters(self.ban, key, length):
            limiter.ban(key, length, self._policy)

    async def aban(self, key: Key, length: Duration) -> None:
        """`ban`, without blocking the event loop."""
        for limiter in self._limiters(self.ban, key, length):
            await limiter.aban(key, length, self._policy)

    def unban(self, key: Key) -> None:
        """Lift a key's ban on all of this limit's routes, and keep its usage."""
        for limiter in self._limiters(self.unban, key):
            limiter.unban(key, self._policy)

    async def aunban(self, key: Key) -> None:
        """`unban`, without blocking the event loop."""
        for limiter in self._limiters(self.unban, key):
            await limiter.aunban(key, self._policy)

    def refund(self, request: Any) -> None:
        """Take back what this limit charged a request that is being served, as for a good login."""
        for guard in self._guards_met_by(request):
            guard.refund(serving.raw_of(request)[CONTEXT])  # type: ignore[arg-type]

    def settle(self, request: Any, cost: Amounts) -> None:
        """Replace what this limit charged a request with its true cost, at any time."""
        for guard in self._guards_met_by(request):
            serving.settle(request, guard.engine, guard.labels(), cost)

    # What each framework's adapter provides.

    def _submitted(self, request: Any) -> object:
        """A request's form or JSON body, or a coroutine that gives it."""
        raise NotImplementedError

    def _view_of(self, request: Any) -> RequestView:
        raise NotImplementedError

    def _wait(self, coroutine: Any) -> Any:
        """The result of an async function, for a view that is not async."""
        raise NotImplementedError

    def _declared_middleware(self) -> Guard | None:
        """The guard that this limit will run under, where a framework's settings say so."""
        return None

    def _find_routes(self) -> None:
        """Call `bind_all`, where a framework can find its app without a request."""

    def _is_in_a_command(self) -> bool:
        """Whether this process runs one of the framework's commands, and has served no request."""
        return False

    # Applying the limit to a request.

    def _charge(
        self, route: str, context: Context, request: Any, values: Values
    ) -> Decision | None:
        """Charge a request, or raise a `HandledError`. Gives its strictest decision so far."""
        guard, values = self._meet(route, context, values)
        if (steps := guard.check(self._view_of(request), context, values, None)) is not None:
            run_blocking(steps)
        try:
            return guard.conclude(context)
        except RateLimited as raised:
            if self._on_limited is not None:
                given = self._on_limited(request, raised.decision)
                raised.response = self._wait(given) if inspect.iscoroutine(given) else given
            raise

    async def _acharge(
        self, route: str, context: Context, request: Any, values: Values, exchange: object = None
    ) -> Decision | None:
        """`_charge`, without blocking the event loop."""
        guard, values = self._meet(route, context, values)
        if (steps := guard.check(self._view_of(request), context, values, exchange)) is not None:
            await run_async(steps)
        try:
            return guard.conclude(context)
        except RateLimited as raised:
            if self._on_limited is not None:
                given = self._on_limited(request, raised.decision)
                raised.response = await given if inspect.iscoroutine(given) else given
            raise

    def _meet(self, route: str, context: Context, values: Values) -> tuple[RouteGuard, Values]:
        """A request's guard, and its values, in which a function's rate has become numbers."""
        guard = self._guard_on(route, (), context.routes, context.guard)
        if self._has_rate_function and values is not None:
            windows, numbers = shorthand.windows_and_numbers(values[3])
            guard = self._guard_on(route, windows, context.routes, context.guard)
            values = (*values[:3], dict(zip(guard.names, numbers, strict=True)), values[4])
        while self._postponed:
            self._postponed.pop(0)()
        context.routes += (guard,)
        return guard, values

    def _counts(self, method: str) -> bool:
        """Whether it counts requests of a method. A default goes on covering the others."""
        if self._methods:
            return method in self._methods or (method == "HEAD" and "GET" in self._methods)
        return method not in self._reads

    # Its guards.

    def _guard_on(
        self, route: str, windows: Windows, earlier: Sequence[RouteGuard], outer: Guard | None
    ) -> RouteGuard:
        """`earlier` are the guards that a request meets before it."""
        guards = self._guards.get(outer or self)
        if guards is None or (route, windows) not in guards:
            with self._binding:
                guards = self._guards.setdefault(outer or self, {})
                if (route, windows) not in guards:
                    guards[route, windows] = self._new_guard(route, windows, earlier, outer)
        return guards[route, windows]

    def _new_guard(
        self, route: str, windows: Windows, earlier: Sequence[RouteGuard], outer: Guard | None
    ) -> RouteGuard:
        siblings = self._guards[outer or self]
        if (first := siblings.get((route, ()))) is not None:
            name = first.name
        else:  # Equal rates on one route, as by address and by user, are told apart by their order.
            equals = sum(each.route == route and bool(each.rates & self._rates) for each in earlier)
            name = f"{route} #{equals + 1}" if equals else route
        if (limiter := self._limiter) is None:
            policies = self._policies(name, windows)
            sibling = next((each.engine for each in siblings.values()), None)
            try:
                engine = factory.engine_on_route(
                    policies, self._settings, outer.engine if outer else None, sibling
                )
            except StoreUnavailable as error:
                _log_no_store(name, error)  # The request is answered without the cause.
                raise
            limiter = Limiter._around(engine)
        return RouteGuard(limiter, self._policy, self._terms, route, name, self._rates)

    def _policies(self, route: str, windows: Windows) -> list[Policy]:
        if isinstance(self._rate, str):
            return shorthand.from_rates(self._rate, self._fields, route)
        return shorthand.from_windows(windows, self._fields, route)

    def _guards_met_by(self, request: Any) -> list[RouteGuard]:
        try:
            context: Any = serving.raw_of(request)[CONTEXT]
        except RuntimeError:  # The view is also routed without a limit.
            return []
        return [each for each in context.routes if each.terms is self._terms]

    def _limiters(self, call: Callable[..., None], *arguments: object) -> list[Limiter]:
        """Those that hold its counters, for this call of one of its methods."""
        limiters = [self._limiter] if self._limiter else self._on_all_routes(call, *arguments)
        stores = (each._engine.store for each in limiters)
        if any(store.ends_with_server() for store in stores) and self._is_in_a_command():
            raise RuntimeError(
                "a command cannot reach this limit's counters, as only the server's own processes "
                "share the default store. Give both a store, such as LIMITGATE_STORE=shm://myapp"
            )
        return limiters

    def _on_all_routes(self, call: Callable[..., None], *arguments: object) -> list[Limiter]:
        """In a test that has none yet, `call` is made later."""
        self._find_routes()
        with self._binding:
            if not any(self._guards.values()):
                if not process.in_test_run:
                    raise RuntimeError("this limit is on no route of a running app; call it there")
                self._postponed.append(functools.partial(call, *arguments))
            for owner, guards in self._guards.items() if self._has_rate_function else ():
                for route, window in [(r, each) for r, _ in guards for each in _USUAL_WINDOWS]:
                    with contextlib.suppress(PolicyError):  # A calendar lacks some of them.
                        self._guard_on(route, (window,), (), None if owner is self else owner)
            bound = [guard for guards in self._guards.values() for guard in guards.values()]
        return [guard.limiter for guard in bound if guard.names]


def _usual_anchor(request: object) -> datetime:
    """For a request of which the limit's own function gives none, as for an anonymous user."""
    return USUAL_ANCHOR


def limits_on(holder: object, member: str = "") -> tuple[RouteLimit, ...]:
    """The limits that decorate something, or one of its members, in the order that they apply."""
    return getattr(getattr(holder, member, None) if member else holder, LIMITS, ())


def bind_all(route: str, limits: Iterable[RouteLimit], outer: Guard | None) -> None:
    """Give limits their route, so that a worker can reset and report those it has not served."""
    earlier: list[RouteGuard] = []
    for limit in limits:
        with contextlib.suppress(PolicyError, StoreUnavailable):  # Its own requests raise this.
            earlier.append(limit._guard_on(route, (), earlier, outer))
