"""Settings that are valid, and would not do what their writer meant."""

from collections.abc import Iterator

from limitgate._config.http import Source
from limitgate._config.needs import needing_a_store
from limitgate._config.patterns import ANY, PathPattern, Pieces
from limitgate._config.quoting import place_of, shown
from limitgate._config.schema import Policy, Settings
from limitgate._core.errors import Fault

_IP, _SUBJECT, _ISSUER = Source("ip"), Source("claim", "sub"), Source("claim", "iss")
Segments = tuple[Pieces, ...]


def warnings(settings: Settings) -> list[Fault]:
    found = list(_of_settings(settings))
    exempt = {pattern.segments for pattern in settings.exempt}
    suffixed = [each for each in settings.exempt if "/*." in each]
    guards: dict[Segments, list[Policy]] = {}
    for policy in filter(_bounds_an_address, settings.policies):
        for segments in _folded_paths(policy):
            guards.setdefault(segments, []).append(policy)
    for index, policy in enumerate(settings.policies):
        own = list(_invented_keys(policy, guards))
        if policy.path and all(exempt.intersection(_prefixes(p.segments)) for p in policy.path):
            own.append(Fault("path", "this is exempt, so it never applies"))
        own += [fault for path in policy.path for fault in _exempt_formats(path, suffixed)]
        sources = policy.key_sources
        if len(settings.jwt) > 1 and _SUBJECT in sources and _ISSUER not in sources:
            problem = 'two issuers may use one sub; write ["claim:iss", "claim:sub"]'
            own.append(Fault("key", problem))
        found += [fault.inside(f"policies[{index}]") for fault in own]
    used = {tier for policy in settings.policies for tier in policy.tiers}
    problem = 'no policy has numbers for this tier; add it to a policy\'s "tiers"'
    return found + [Fault(f"tiers.{place_of(n)}", problem) for n in settings.tiers if n not in used]


def _of_settings(settings: Settings) -> Iterator[Fault]:
    if settings.store is None:
        yield from needing_a_store(settings)
    for index, pattern in enumerate(settings.exempt):
        if all(segment == ANY for segment in pattern.segments):
            depth = f" of {len(pattern.segments)} or more segments" * (len(pattern.segments) > 1)
            problem = f"{shown(pattern)} exempts every path{depth}; name the paths that you mean"
            yield Fault(f"exempt[{index}]", problem)
    if settings.allow and any(network.prefixlen == 0 for network in settings.allow.networks):
        yield Fault("allow.ip", "a /0 network exempts every client; name the ones that you mean")


def _invented_keys(policy: Policy, guards: dict[Segments, list[Policy]]) -> Iterator[Fault]:
    """A client chooses its headers and arguments, so only a policy by address bounds it."""

    def is_guarded(path: Segments) -> bool:
        return any(_covers(e, policy) for start in _prefixes(path) for e in guards.get(start, ()))

    chosen = [part for part in policy.key_sources if part.name and part.kind != "claim"]
    if chosen and not policy.manual and not all(map(is_guarded, _folded_paths(policy))):
        problem = (
            f"a client can invent values of {chosen[0]} to escape {shown(policy.name)}, and no "
            'policy by address covers the same requests; add one with "key": "ip"'
        )
        yield Fault("key", problem)


def _covers(guard: Policy, policy: Policy) -> bool:
    """Whether a guard asks nothing of a request that the policy does not, its path aside."""
    for wider, own in ((guard.methods, policy.methods), (guard.host, policy.host)):
        if wider and not (own and set(own) <= set(wider)):
            return False
    is_replaced = guard.name.casefold() in map(str.casefold, policy.replaces)
    return not is_replaced and guard.when.items() <= policy.when.items()


def _exempt_formats(path: PathPattern, exempt: list[PathPattern]) -> Iterator[Fault]:
    """Rails and others run the handler of /login for /login.css."""
    for pattern in exempt if path else ():
        if pattern.startswith(f"{path.rpartition('/')[0]}/*."):
            problem = (
                f"{shown(pattern)} exempts {shown(path)} with that suffix, which some routers "
                "take for the same route; put the exemption under a directory of its own"
            )
            yield Fault("path", problem)


def _bounds_an_address(policy: Policy) -> bool:
    is_rate = policy.algorithm not in ("concurrency", "fair-share")
    return policy.key == (_IP,) and policy.mode == "enforce" and is_rate


def _folded_paths(policy: Policy) -> list[Segments]:
    paths = [path.segments for path in policy.path] or [()]
    return [tuple(tuple(map(str.casefold, pieces)) for pieces in path) for path in paths]


def _prefixes(segments: Segments) -> list[Segments]:
    return [segments[:length] for length in range(len(segments) + 1)]
