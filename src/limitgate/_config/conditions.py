"""Sets of requests: a policy's `when` and `unless`, and the lists of clients."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from limitgate._config import http, patterns
from limitgate._config.form import Faults, Kind, entries, kind
from limitgate._config.http import NAMED_SOURCES, Network, Source
from limitgate._config.quoting import Written, place_of
from limitgate._config.values import list_of
from limitgate._config.variables import check_filled_in
from limitgate._core.errors import PolicyError
from limitgate._core.fingerprints import is_fingerprint

#: For each source, its networks, path patterns, methods, or patterns of hosts or values.
Tests = dict[Source, tuple[Any, ...]]

_PLAIN: dict[str, Kind[Any]] = {
    "ip": list_of(http.network, may_be_empty=False),
    "path": list_of(patterns.path, may_be_empty=False),
    "host": list_of(patterns.host, may_be_empty=False),
    "method": list_of(http.method, may_be_empty=False),
}


def _value(value: object) -> Any:
    check_filled_in(value)
    return patterns.wildcards.read(value)


_values = list_of(Kind(_value, patterns.wildcards.schema), may_be_empty=False)
# These headers hold no secrets, so a star at either end is surely meant as a wildcard.
_DESCRIPTIVE = ("user-agent", "referer", "origin", "host")


def _by_source(
    value: object,
    example: str,
    plain: tuple[str, ...],
    named: tuple[str, ...],
    read: Callable[[Source, object], tuple[Any, ...]],
) -> Tests:
    """An object of lists. Its names are sources: one of `plain`, or one of `named` and a name."""
    faults = Faults()
    found: Tests = {}
    for typed, items in entries(value, example):
        with faults.at(place_of(typed)):
            if (source := http.source(typed, plain, named)) in found:
                raise PolicyError("this list is given twice; join the two")
            found[source] = read(source, items)
    faults.check()
    return found


@kind(
    type="object",
    properties={name: each.schema for name, each in _PLAIN.items()},
    patternProperties={f"^({'|'.join(NAMED_SOURCES)}):.+$": _values.schema},
    additionalProperties=False,
)
def tests(value: object) -> Tests:
    def read(source: Source, items: object) -> tuple[Any, ...]:
        return _PLAIN.get(source.kind, _values).read(items)  # type: ignore[no-any-return]

    return _by_source(value, '{"header:User-Agent": ["*bot*"]}', tuple(_PLAIN), NAMED_SOURCES, read)


class ClientList(NamedTuple):
    """Clients by address, or by the exact value of a header, an argument or a claim."""

    networks: tuple[Network, ...] = ()
    values: tuple[tuple[Source, frozenset[str]], ...] = ()


def _members(looks_like_pattern: str) -> Kind[tuple[str, ...]]:
    @kind(type=["string", "integer"])
    def member(value: object) -> str:
        if isinstance(value, bool) or not isinstance(value, str | int) or not str(value).strip():
            raise PolicyError("this value is empty or is not text; write it in quotes")
        read = str(value).strip()
        if is_fingerprint(read.lower()):
            raise PolicyError(
                "this is a fingerprint, and a list holds the keys themselves; write the key. To "
                "refuse a client that you know only by its fingerprint, use `limitgate ban`"
            )
        if isinstance(value, Written):
            return read
        check_filled_in(read)
        if re.fullmatch(looks_like_pattern, read) and read != "*/*":
            raise PolicyError(
                'a list holds exact values, and * is no wildcard here; use "when" or "unless" in '
                'a policy, with "limit": 0 to refuse all that it matches'
            )
        return read

    return list_of(member)


_networks = list_of(http.network)
_secrets, _descriptions = _members(r"\*(.*\*)?"), _members(r"\*.*|.*\*")


@kind(
    type="object",
    properties={"ip": _networks.schema},
    patternProperties={"^(header|arg|claim):.+$": _secrets.schema},
    additionalProperties=False,
)
def client_list(value: object) -> ClientList:
    def read(source: Source, items: object) -> tuple[Any, ...]:
        if source.kind == "ip":
            return _networks.read(items)
        return (_descriptions if source.name in _DESCRIPTIVE else _secrets).read(items)

    example = '{"ip": ["198.51.100.0/24"]}'
    found = _by_source(value, example, ("ip",), ("header", "arg", "claim"), read)
    networks = found.pop(Source("ip"), ())
    return ClientList(networks, tuple((each, frozenset(items)) for each, items in found.items()))
