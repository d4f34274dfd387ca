"""What a policy asks of a request. Each condition can test one, and say why it does not hold."""

from collections.abc import Sequence
from typing import Any

from limitgate._config.http import Network, Source
from limitgate._config.patterns import PathPattern, Pieces, pieces_of
from limitgate._config.policy import Policy
from limitgate._config.quoting import as_written
from limitgate._core.view import RequestView
from limitgate._request.bodies import BodyField
from limitgate._request.clients import Clients
from limitgate._request.globs import Globs, folded
from limitgate._request.networks import UNLISTED, Networks
from limitgate._request.sources import Reader
from limitgate._request.trees import Exceptions, tree_of

_COSTS = {"claim": 1, "body": 2}


class Condition:
    """The condition of a manual policy, which never holds, and the base of the others."""

    def __init__(self, source: Source, why: str, why_not: str) -> None:
        #: What it reads from a request.
        self.source = source
        self.why = why
        self.why_not = why_not

    def holds(self, request: RequestView) -> bool:
        """Whether it holds however loosely the app reads the request. That sets a limit."""
        return False

    def surely_holds(self, request: RequestView) -> bool:
        """Whether it holds however strictly the app reads the request. Only that lifts a limit."""
        return False


class Under(Condition):
    def __init__(self, patterns: Sequence[PathPattern]) -> None:
        listed = f"under {', '.join(map(as_written, patterns))}"
        Condition.__init__(
            self, Source("path"), f"the path is {listed}", f"the path is not {listed}"
        )
        self._tree = tree_of(patterns)
        self._exceptions = Exceptions(patterns)

    def holds(self, request: RequestView) -> bool:
        return self._tree.covers(request)

    def surely_holds(self, request: RequestView) -> bool:
        return self._exceptions.cover(request)


class Methods(Condition):
    def __init__(self, methods: Sequence[str]) -> None:
        listed = ", ".join(methods)
        why, why_not = f"the method is {listed}", f"the method is not {listed}"
        Condition.__init__(self, Source("method"), why, why_not)
        self._methods = {*methods, "HEAD"} if "GET" in methods else set(methods)

    def holds(self, request: RequestView) -> bool:
        return request.method in self._methods or request.method.upper() in self._methods

    def surely_holds(self, request: RequestView) -> bool:
        return request.method in self._methods


class From(Condition):
    def __init__(self, networks: Sequence[Network]) -> None:
        why, why_not = "the address is listed", "the address is in none of its networks"
        Condition.__init__(self, Source("ip"), why, why_not)
        self._networks = Networks([networks])

    def holds(self, request: RequestView) -> bool:
        return self._networks.rank(request.client.number) != UNLISTED

    def surely_holds(self, request: RequestView) -> bool:
        return not request.client.unnamed and self.holds(request)


class Matches(Condition):
    """A source has one of some values. A missing or empty one matches no pattern."""

    def __init__(self, source: Source, reader: Reader, patterns: Sequence[str]) -> None:
        why, why_not = f"{source} has a listed value", f"{source} has none of its values"
        if source.kind == "host":  # Other values may be secrets.
            listed = ", ".join(map(as_written, patterns))
            why, why_not = f"the host is {listed}", f"the host is not {listed}"
        Condition.__init__(self, source, why, why_not)
        self.reader = reader
        #: Case-folded.
        self.patterns: list[Pieces] = []
        self._any_case, self._exact_case = Globs(), Globs()
        for pattern in patterns:
            pieces = exact = pieces_of(pattern)
            if source.kind != "param":
                pieces = exact = pieces_of(reader.normal(pattern))
            elif len(pieces) == 1:
                pieces = (reader.normal(pieces[0]),)
            self.patterns.append(folded(pieces))
            self._any_case.setdefault(folded(pieces), True)
            self._exact_case.setdefault(exact, True)

    def holds(self, request: RequestView) -> bool:
        return bool(find_loosely(self._any_case, self.reader, request))

    def surely_holds(self, request: RequestView) -> bool:
        values = self.reader.sure_values(request)
        self.reader.watch.note(bool(values), 1)
        for value in values:
            if value and self._exact_case.find(value):
                return True
        return False


def find_loosely(globs: Globs, reader: Reader, request: RequestView) -> list[Any]:
    """The targets of case-folded patterns that match any of a source's values, or all as one."""
    values = reader.values(request)
    reader.watch.note(bool(values), 1)
    if len(values) == 1:
        return globs.find(values[0].casefold()) if values[0] else []
    found: dict[int, Any] = {}
    for value in {*values, ",".join(values)}:  # WSGI cannot tell a comma from a second line.
        if value:
            for target in globs.find(value.casefold()):
                found[id(target)] = target
    return list(found.values())


class Unless(Condition):
    def __init__(self, exception: Condition) -> None:
        why_not = f'{exception.why}, which "unless" excepts'
        Condition.__init__(self, exception.source, exception.why_not, why_not)
        self._exception = exception

    def holds(self, request: RequestView) -> bool:
        return not self._exception.surely_holds(request)

    def surely_holds(self, request: RequestView) -> bool:
        return not self._exception.holds(request)


def conditions_of(policy: Policy, clients: Clients) -> list[Condition]:
    """All that must hold for a policy to apply. Its path is first, and what is costly last."""
    if policy.manual:
        return [Condition(Source("manual"), "", "only code applies it")]
    fields: dict[str, Sequence[Any]] = {
        "path": policy.path,
        "method": policy.methods,
        "host": policy.host,
    }
    tests = [(Source(kind), values) for kind, values in fields.items() if values]
    found = [_condition(*test, policy, clients) for test in [*tests, *policy.when.items()]]
    found += [Unless(_condition(*test, policy, clients)) for test in policy.unless.items()]
    return sorted(found, key=lambda condition: _COSTS.get(condition.source.kind, 0))


def _condition(
    source: Source, values: Sequence[Any], policy: Policy, clients: Clients
) -> Condition:
    if source.kind == "path":
        return Under(values)
    if source.kind == "method":
        return Methods(values)
    if source.kind == "ip":
        return From(values)
    if source.kind == "body":
        return Matches(source, BodyField(source, policy.mode == "shadow"), values)
    return Matches(source, clients.reader(source, policy.path), values)
