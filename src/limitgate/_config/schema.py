"""Every setting of a policy file."""

from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, get_args

from limitgate._config import http, keywords, patterns, values
from limitgate._config.conditions import ClientList, client_list
from limitgate._config.durations import duration
from limitgate._config.form import Faults, Field, Form, Kind, kind, spelled
from limitgate._config.http import Network, Source
from limitgate._config.keywords import Clients, Duration, OnStoreError, Section, Words
from limitgate._config.patterns import PathPattern
from limitgate._config.policy import Policy as Policy
from limitgate._config.quoting import place_of, shown, suggestion
from limitgate._config.refusal import Refusal
from limitgate._config.store_urls import store_url
from limitgate._config.tokens import Jwt
from limitgate._config.values import by_name, list_of, one_of, whole_number
from limitgate._core.errors import PolicyError

FORMAT_VERSION = 1
MAX_POLICIES = 10_000
DEFAULT_CAPACITY = 250_000

_policy_list = list_of(Kind(Policy.read, Policy.schema()))


@kind(type="array", items=Policy.schema(), maxItems=MAX_POLICIES)
def _policies(value: Any) -> tuple[Policy, ...]:
    if isinstance(value, Policy):
        return (value,)
    if isinstance(value, str | Mapping) or not isinstance(value, Iterable):
        raise PolicyError(f"this is not a list; write [{Policy.example}]")
    written = list(value)
    if len(written) > MAX_POLICIES:
        raise PolicyError(f"{len(written):,} policies are too many; keep to {MAX_POLICIES:,}")
    faults = Faults()
    with faults.at(""):
        policies = _policy_list.read(written)
    first_use: dict[str, int] = {}
    for index, name in _names(written):
        if (first := first_use.setdefault(name.casefold(), index)) != index:
            faults.add(f"[{index}].name", f"{shown(name)} also names policies[{first}]; rename one")
    faults.check()
    return policies


def _names(written: list[Any]) -> Iterable[tuple[int, str]]:
    """The policies' names, whether or not their other fields are valid."""
    for index, policy in enumerate(written):
        fields = vars(policy) if isinstance(policy, Policy) else policy
        for field, value in fields.items() if isinstance(fields, Mapping) else ():
            if spelled(field) == "name" and isinstance(value, str):
                yield index, value.strip()


@kind(const=FORMAT_VERSION)
def _version(value: object) -> int:
    if str(value).strip() != str(FORMAT_VERSION):
        raise PolicyError(
            f"{shown(value)} is not a format that this release reads; "
            f"write {FORMAT_VERSION}, or upgrade limitgate"
        )
    return FORMAT_VERSION


class Settings(Form):
    """The policies, and what holds for all of them: the top level of a policy file."""

    example = f'{{"policies": [{Policy.example}]}}'
    holds_secrets = True

    policies: Field[Iterable[Policy], tuple[Policy, ...]] = Field(
        _policies, "Every policy that matches a request applies to it."
    )
    version: Field[int, int] = Field(_version, "The file's format.", default=FORMAT_VERSION)
    store: Field[str | None, str | None] = Field(
        store_url, "Where counters live. Shared memory by default.", default=None
    )
    namespace: Field[str | None, str] = Field(
        values.name, "Keeps apps apart that use one store and the same names.", default=""
    )
    capacity: Field[int | None, int | None] = Field(
        whole_number(1, 50_000_000),
        f"How many counters shared memory holds; {DEFAULT_CAPACITY:,} by default.",
        default=None,
    )
    on_store_error: Field[OnStoreError | None, OnStoreError] = Field(
        one_of(*get_args(OnStoreError)), "What happens while Redis fails.", default="local"
    )
    store_timeout: Field[Duration | None, float] = Field(
        duration, "The longest wait for the store.", default=0.25
    )
    max_body: Field[int | str | None, int] = Field(
        values.size, "The most of a body that is read for a policy.", default=16 << 20
    )
    trusted_proxies: Field[Words, tuple[Network | None, ...]] = Field(
        list_of(http.proxy), "The peers whose forwarding header is believed.", default=()
    )
    client_ip_header: Field[str | None, str] = Field(
        http.header_name, "Where trusted proxies name the client.", default="x-forwarded-for"
    )
    ipv6_prefix: Field[int | None, int] = Field(
        whole_number(1, 128), "IPv6 clients are counted by networks of this size.", default=56
    )
    allow: Field[Clients, ClientList | None] = Field(
        client_list, "Clients that skip every limit.", default=None
    )
    deny: Field[Clients, ClientList | None] = Field(
        client_list, "Clients that get 403.", default=None
    )
    tiers: Field[Mapping[str, Clients] | None, Mapping[str, ClientList]] = Field(
        by_name(client_list, '{"pro": {"header:X-API-Key": ["..."]}}'),
        "The clients of each tier.",
        default={},
    )
    exempt: Field[Words, tuple[PathPattern, ...]] = Field(
        list_of(patterns.path), "Path prefixes that no policy applies to.", default=()
    )
    headers: Field[Words, tuple[str, ...]] = Field(
        list_of(one_of(*get_args(keywords.Dialect))),
        "The dialects of rate limit headers to send.",
        default=("x-ratelimit",),
    )
    cors_origins: Field[Words, tuple[str, ...]] = Field(
        list_of(http.origin), "Origins whose scripts may read a refusal.", default=()
    )
    jwt: Field[Section | Jwt | Iterable[Section | Jwt], tuple[Jwt, ...]] = Field(
        list_of(Kind(Jwt.read, Jwt.schema())),
        "How tokens are verified for claim:NAME. A list has an entry for each issuer.",
        default=(),
    )
    refusal: Field[Section | Refusal, Refusal | None] = Field(
        Kind(Refusal.read, Refusal.schema()), "The response to a refused request.", default=None
    )
    mode: Field[keywords.OverallMode | None, keywords.OverallMode] = Field(
        one_of(*get_args(keywords.OverallMode)),
        "Puts every limit in shadow, or turns it off. LIMITGATE_MODE overrides it.",
        default="enforce",
    )
    description: Field[str | None, str | None] = Field(
        values.note, "A note for people. It has no effect.", default=None
    )

    def sources(self) -> list[tuple[str, Source]]:
        """What the policies and the lists read from a request, and the place that says so."""
        lists = {"allow": self.allow, "deny": self.deny}
        lists |= {f"tiers.{place_of(name)}": each for name, each in (self.tiers or {}).items()}
        found = [(place, item[0]) for place, each in lists.items() if each for item in each.values]
        for index, policy in enumerate(self.policies or ()):
            found += [(f"policies[{index}].{field}", source) for field, source in policy.sources()]
        return found

    def unknown(self, name: object) -> str:
        if spelled(name) in map(spelled, Policy.fields):
            return "this is a field of a policy; put it in each policy that needs it"
        return super().unknown(name)

    def cross_check(self, faults: Faults) -> None:
        drafts = set(self.headers or ()) - {"x-ratelimit", "openai"}
        if "ietf" in drafts and len(drafts) > 1:
            faults.add("headers", '"ietf" and the drafts give one header two syntaxes; keep one')
        _check_replacements(self.policies or (), faults)
        if not self.jwt and not any(fault.place.startswith("jwt") for fault in faults):
            for place, source in self.sources():
                if source.kind == "claim":
                    faults.add(place, f'{source} needs the setting "jwt"; write {Jwt.example}')


def _check_replacements(policies: Sequence[Policy], faults: Faults) -> None:
    """Each name in `replaces` must be a policy's, and they must form no circle."""
    positions = {policy.name.casefold(): index for index, policy in enumerate(policies)}
    graph: dict[int, list[int]] = {}
    for index, policy in enumerate(policies):
        for name in policy.replaces:
            if name.casefold() in positions:
                graph.setdefault(index, []).append(positions[name.casefold()])
            else:
                problem = f"no policy is named {shown(name)}; {suggestion(name, positions)}"
                faults.add(f"policies[{index}].replaces", problem)
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        circle = error.args[1][::-1]
        chain = " replaces ".join(shown(policies[index].name) for index in circle[:10])
        problem = f"{chain}, which would leave no limit; remove one of these"
        faults.add(f"policies[{circle[0]}].replaces", problem)
