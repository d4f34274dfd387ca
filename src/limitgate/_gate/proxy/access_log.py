"""The access log: one JSON object a line, which `limitgate replay` reads."""

import contextlib
import functools
import time
from typing import Any

import msgspec

from limitgate._core.charges import NEVER, NO_BAN, Charge, Verdict
from limitgate._core.errors import BadRequest
from limitgate._core.fingerprints import fingerprint
from limitgate._engine.limits import Limit
from limitgate._engine.plan import Plan
from limitgate._engine.refusals import is_address
from limitgate._gate.http1.heads import NO_HEAD
from limitgate._gate.logs import LogWriter
from limitgate._gate.proxy.exchange import Exchange

_BLOCK_BYTES = 65_536
# These keep a line short enough for a pipe to take it in one piece.
_MAX_PATH_CHARACTERS, _MAX_HOST_CHARACTERS, _MAX_LISTED = 1024, 255, 8


class _Entry(msgspec.Struct, gc=False, omit_defaults=True):
    """It holds no query and no header, as those may be keys."""

    time: float
    client: str
    method: str | None
    host: str
    path: str | None
    status: int
    duration_ms: float
    policy: str | None
    reason: str | None = None
    key: str | None = None
    keys: dict[str, str] = {}
    cost: dict[str, int] = {}
    backend: str | None = None


class AccessLog:
    """Gathers lines, and gives them to the writer in blocks."""

    def __init__(self, writer: LogWriter) -> None:
        self.writer = writer
        self._encode_into = msgspec.json.Encoder().encode_into
        self._lines = bytearray()
        #: The Unix time at which the monotonic clock was at zero.
        self._epoch_us = 0
        self.flush()

    def add(self, exchange: Exchange) -> None:
        request, was_read = exchange.request, exchange.head is not NO_HEAD
        host, verdict = request.host(), exchange._context.verdict
        entry = _Entry(
            (self._epoch_us + exchange.began_us) / 1e6,
            exchange.client_ip(),
            request.method if was_read else None,
            host[:_MAX_HOST_CHARACTERS],
            request.sent_path()[:_MAX_PATH_CHARACTERS] if was_read else None,
            exchange.final_status(),
            exchange.age_us() / 1e3,
            None if verdict is None or verdict.rule.shadow else verdict.rule.name,
        )
        if exchange._cause is not None:
            entry.reason = _reason_for(exchange._cause)
        if exchange.endpoint is not None:
            entry.backend = str(exchange.endpoint.address)
        if was_read:
            _add_charges(entry, exchange)
        self._encode_into(entry, self._lines, -1)
        self._lines.append(ord("\n"))
        if len(self._lines) >= _BLOCK_BYTES:
            self.flush()

    def flush(self) -> None:
        self._epoch_us = (time.time_ns() - time.monotonic_ns()) // 1000
        if self._lines:
            self.writer.write(bytes(self._lines))
            self._lines.clear()


def _reason_for(cause: Any) -> str:
    if not isinstance(cause, Verdict):
        return str(cause.reason)
    if not cause.rule.window_us:  # Only fair share has no window.
        return "overload"
    if cause.ban is not NO_BAN:
        return "manual-ban" if cause.ban.is_imposed else "automatic-ban"
    return "cost" if cause.wait_us >= NEVER and cause.rule.size else "limit"


def _add_charges(entry: _Entry, exchange: Exchange) -> None:
    reservation = exchange._context.latest
    keys: dict[object, bytes | None] = {}
    if reservation is not None:
        true_costs = reservation.true_costs or {}
        for index, limit in enumerate(reservation.match.limits):
            charge = reservation.charges[index]
            keys[limit.policy.key] = charge.key
            verdict = reservation.verdicts[index] if reservation.is_decided else None
            if verdict is not None and verdict is exchange._cause:
                entry.key = _fingerprint_of(exchange, limit, charge.key)
            is_charged = verdict and verdict.allowed and not reservation.verdict.refuses()
            if is_charged and index < _MAX_LISTED and not charge.rule.algorithm.holds_slot:
                entry.cost[charge.rule.name] = true_costs.get(index, charge.cost)
    claimed = {claim.charge.rule.label: claim.key for claim in exchange._context.claims}
    for limit in exchange._guard.plan().shares if claimed else ():
        keys[limit.policy.key] = key = claimed.get(limit.rule.label) or keys.get(limit.policy.key)
        if entry.reason == "overload" and entry.policy == limit.rule.name:
            entry.key = _fingerprint_of(exchange, limit, key)
    for text, limit, is_in_head in _first_with_each_key(exchange._guard.plan()):
        key = keys.get(limit.policy.key)
        if key is None and is_in_head:  # So that a denied request names its client too.
            with contextlib.suppress(BadRequest):
                key = limit.key.read(exchange.request)
        if (found := _fingerprint_of(exchange, limit, key)) is not None:
            entry.keys[text] = found


def _fingerprint_of(exchange: Exchange, limit: Limit, key: bytes | None) -> str | None:
    if not key or is_address(key, exchange.request.client):  # A global key is empty.
        return None
    return fingerprint(exchange._guard.engine._opened.keys.alias(Charge(limit.rule, key, 0)))


@functools.lru_cache(1)
def _first_with_each_key(plan: Plan) -> list[tuple[str, Limit, bool]]:
    """A table gives a key another fingerprint under each policy, and a log must name it by one."""
    found: dict[str, tuple[str, Limit, bool]] = {}
    for limit in plan.all_limits:
        kinds = {source.kind for source in limit.policy.key_sources}
        if not (kinds <= {"ip", "global"} or limit.policy.manual):
            text = " + ".join(map(str, limit.policy.key_sources))
            found.setdefault(text, (text, limit, kinds <= {"header", "arg", "cookie"}))
    return list(found.values())[:_MAX_LISTED]
