"""Settings that are valid, and would not do what their writer meant."""

from collections.abc import Iterator
from typing import Any

from limitgate._config.coverage import PathIndex, includes, may_overlap
from limitgate._config.http import Source
from limitgate._config.needs import needing_a_store
from limitgate._config.patterns import ANY, PathPattern, Pieces
from limitgate._config.quoting import place_of, shown
from limitgate._config.schema import Policy, Settings
from limitgate._core.errors import Fault

_IP, _PATH, _SUBJECT = Source("ip"), Source("path"), Source("claim", "sub")


def warnings(settings: Settings) -> list[Fault]:
    found = list(_of_settings(settings))
    exempt: PathIndex[PathPattern] = PathIndex()
    for pattern in settings.exempt:
        exempt.add(pattern.segments, pattern)
    suffixed = [each for each in settings.exempt if _exempts_a_format(each)]
    guards: PathIndex[Policy] = PathIndex()
    replacers: dict[str, list[Policy]] = {}
    for policy in settings.policies:
        for segments in _folded_paths(policy) if _bounds_an_address(policy) else ():
            guards.add(segments, policy)
        for name in policy.replaces:
            replacers.setdefault(name.casefold(), []).append(policy)
    for index, policy in enumerate(settings.policies):
        if not policy.manual:
            own = [
                *_invented_keys(policy, guards),
                *_never_applying(policy, exempt, replacers.get(policy.name.casefold(), [])),
                *_exempt_formats(policy, suffixed),
            ]
            found += [fault.inside(f"policies[{index}]") for fault in own]
    used = {tier for policy in settings.policies for tier in policy.tiers}
    problem = 'no policy has numbers for this tier; add it to a policy\'s "tiers"'
    return found + [Fault(f"tiers.{place_of(n)}", problem) for n in settings.tiers if n not in used]


def _of_settings(settings: Settings) -> Iterator[Fault]:
    if settings.store is None:
        yield from needing_a_store(settings)
    for index, policy in enumerate(settings.policies if len(settings.jwt) > 1 else ()):
        if _SUBJECT in policy.key_sources and Source("claim", "iss") not in policy.key_sources:
            problem = 'two issuers may use one sub; write ["claim:iss", "claim:sub"]'
            yield Fault(f"policies[{index}].key", problem)
    for index, pattern in enumerate(settings.exempt):
        if all(segment == ANY for segment in pattern.segments):
            depth = f" of {len(pattern.segments)} or more segments" * (len(pattern.segments) > 1)
            problem = f"{shown(pattern)} exempts every path{depth}; name the paths that you mean"
            yield Fault(f"exempt[{index}]", problem)
    if settings.allow and any(network.prefixlen == 0 for network in settings.allow.networks):
        yield Fault("allow.ip", "a /0 network exempts every client; name the ones that you mean")


def _never_applying(
    policy: Policy, exempt: PathIndex[PathPattern], replacers: list[Policy]
) -> Iterator[Fault]:
    if policy.path and all(exempt.over(path.segments) for path in policy.path):
        yield Fault("path", "this is exempt, so it never applies")
    own = _own_tests(policy)
    for source, values in policy.when.items():
        if source in own and not may_overlap(source, own[source], values):
            problem = f"no request has this and the policy's own {source}, so it never applies"
            yield Fault(f"when.{source}", problem)
    for source, values in policy.unless.items():
        if _is_within(policy, source, values):
            problem = "this excepts every request that the policy matches, so it never applies"
            yield Fault(f"unless.{source}", problem)
    for other in replacers:
        tests = [*_own_tests(other).items(), *other.when.items()]
        is_heeded = other.mode == "enforce" or policy.mode == "shadow"
        if is_heeded and not other.unless and all(_is_within(policy, *test) for test in tests):
            yield Fault("name", f"{shown(other.name)} replaces it everywhere, so it never applies")


def _invented_keys(policy: Policy, guards: PathIndex[Policy]) -> Iterator[Fault]:
    """A client chooses its headers and arguments, so only a policy by address bounds it."""
    chosen = [part for part in policy.key_sources if part.name and part.kind != "claim"]
    replaced = {name.casefold() for name in policy.replaces}

    def bounds(guard: Policy) -> bool:
        # The index of guards has already compared the paths.
        tests = [test for test in _own_tests(guard).items() if test[0] != _PATH]
        tests += guard.when.items()
        return guard.name.casefold() not in replaced and all(_is_within(policy, *t) for t in tests)

    if chosen and not all(any(map(bounds, guards.over(path))) for path in _folded_paths(policy)):
        problem = (
            f"a client can invent values of {chosen[0]} to escape {shown(policy.name)}, and no "
            'policy by address covers the same requests; add one with "key": "ip"'
        )
        yield Fault("key", problem)


def _exempts_a_format(pattern: PathPattern) -> bool:
    last = pattern.segments[-1] if pattern.segments else ANY
    return len(last) == 2 and not last[0] and last[1].startswith(".")


def _exempt_formats(policy: Policy, suffixed: list[PathPattern]) -> Iterator[Fault]:
    """Rails and others run the handler of /login for /login.css."""
    for pattern in suffixed:
        stems: PathIndex[bool] = PathIndex()
        stems.add([*pattern.segments[:-1], ANY], True)
        for path in policy.path:
            if len(path.segments) == len(pattern.segments) and stems.over(path.segments):
                problem = (
                    f"{shown(pattern)} exempts {shown(path)} with that suffix, which some routers "
                    "take for the same route; put the exemption under a directory of its own"
                )
                yield Fault("path", problem)


def _own_tests(policy: Policy) -> dict[Source, tuple[Any, ...]]:
    """The fields `path`, `methods` and `host`, in the form of `when`."""
    tests = {_PATH: policy.path, Source("method"): policy.methods, Source("host"): policy.host}
    return {source: values for source, values in tests.items() if values}


def _is_within(policy: Policy, source: Source, values: tuple[Any, ...]) -> bool:
    """Whether every request that a policy matches has one of these values."""
    limits = (_own_tests(policy).get(source, ()), policy.when.get(source, ()))
    return any(includes(source, values, own) for own in limits)


def _bounds_an_address(policy: Policy) -> bool:
    is_rate = policy.algorithm not in ("concurrency", "fair-share")
    return policy.key == (_IP,) and policy.mode == "enforce" and is_rate


def _folded_paths(policy: Policy) -> list[list[Pieces]]:
    paths = [path.segments for path in policy.path] or [()]
    return [[tuple(map(str.casefold, pieces)) for pieces in path] for path in paths]
