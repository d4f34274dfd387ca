"""The clients that a host refuses most, as people are shown them."""

import time
from collections import Counter
from ipaddress import IPv6Network

import msgspec

from limitgate._config.http import Source
from limitgate._core.fingerprints import fingerprint
from limitgate._engine.engine import Engine
from limitgate._engine.limits import Limit
from limitgate._engine.refusals import Entry


class Offender(msgspec.Struct):
    #: What `show`, `ban` and `reset` take: an address, an IPv6 network, a fingerprint or "global".
    key: str
    #: It may be too low, but not too high.
    refused: int
    last_refused_s_ago: float
    #: For a fingerprint, where one of its requests came from.
    seen_from: str | None
    #: Whether its requests lack the policy's key, and so are counted by their address.
    without_key: bool


class Ranking(msgspec.Struct):
    policy: str
    #: Whether the policy only would have refused them.
    shadow: bool
    clients: list[Offender]


def recent_entries(engine: Engine) -> list[Entry]:
    if engine.file is None or engine.file.refusals is None:
        return []
    labels = [limit.rule.label for limit in engine.plan().all_limits]
    return list(engine.file.refusals.entries(labels, time.time_ns() // 1000))


def rankings(engine: Engine, most: int) -> list[Ranking]:
    """For each policy that has refused someone, in the file's order."""
    counts: dict[str, Counter[bytes]] = {}
    latest: dict[tuple[str, bytes], Entry] = {}
    for entry in sorted(recent_entries(engine), key=lambda each: each.seen_us):
        client = entry.alias or entry.address + bytes([entry.is_keyless])
        counts.setdefault(entry.label, Counter())[client] += entry.refusals
        latest[entry.label, client] = entry
    found = []
    for limit in engine.plan().all_limits:
        if (label := limit.rule.label) in counts:
            leaders = counts[label].most_common(most)
            clients = [_offender(limit, latest[label, each], count) for each, count in leaders]
            found.append(Ranking(limit.rule.name, limit.rule.shadow, clients))
    return found


def _address_text(key: bytes) -> str:
    """A `Client.key`, which for IPv6 stands for a network."""
    number, _, prefix = key.decode().partition("/")
    if not prefix:
        return number
    network = IPv6Network((int(number, 16) << 128 - int(prefix), int(prefix)))
    return str(network).removesuffix("/128")


def _offender(limit: Limit, entry: Entry, refused: int) -> Offender:
    key, seen_from = _address_text(entry.address), None
    if entry.alias and limit.policy.key == (Source("global"),):
        key = "global"
    elif entry.alias:
        key, seen_from = fingerprint(entry.alias), key
    age_s = max(0, round(time.time() - entry.seen_us / 1e6, 1))
    return Offender(key, refused, age_s, seen_from, entry.is_keyless)
