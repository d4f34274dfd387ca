"""The replay itself: the real engine, on a table of its own."""

import functools
from collections.abc import Iterable
from typing import Any

import msgspec

from limitgate._config.schema import Settings
from limitgate._core.charges import NEVER
from limitgate._core.errors import BadRequest, Denied
from limitgate._core.view import Client, RequestView
from limitgate._engine.engine import Engine
from limitgate._engine.limiter import Limiter
from limitgate._engine.limits import Limit
from limitgate._engine.metrics import snapshot
from limitgate._engine.plan import Plan
from limitgate._engine.steps import Steps
from limitgate._http.context import Context
from limitgate._http.guard import Guard
from limitgate._http.headers import TEXT
from limitgate._replay.demand import Demand, HardestHit
from limitgate._replay.entries import NO_STATUS, Entry, LogError
from limitgate._replay.gaps import Gaps
from limitgate._replay.records import json_object
from limitgate._replay.request import LoggedRequest
from limitgate._replay.timeline import Timeline, Totals
from limitgate._replay.virtual_time import VirtualTime
from limitgate._request.clients import Clients
from limitgate._request.encoding import encode, is_keyless

_REMEMBERED_ADDRESSES = 30_000
_HARDEST_HIT = 5


class PolicyReport(msgspec.Struct):
    allowed: int
    limited: int
    shadow_limited: int
    clients: int
    clients_limited: int
    hardest_hit: list[HardestHit]
    limit_for_99_percent: int | None
    limit_for_99_9_percent: int | None
    #: Allowed and limited, shadow included, in each of `COLUMNS` equal spans of time.
    allowed_over_time: list[int]
    limited_over_time: list[int]


class Report(msgspec.Struct):
    requests: int = 0
    skipped: int = 0
    allowed: int = 0
    limited: int = 0
    #: Answered with 400 or 403.
    rejected: int = 0
    #: Unix seconds.
    start: float = 0
    end: float = 0
    policies: dict[str, PolicyReport] = {}
    first_skipped: str | None = None
    notes: list[str] = []


class _LoggedClients(Clients):
    """A server that looks names up logs them in place of addresses. Each is one client."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._remembered = functools.lru_cache(_REMEMBERED_ADDRESSES)(self._client_at)

    def parse(self, address: str | None) -> Client:
        return self._remembered(address)

    def _client_at(self, address: str | None) -> Client:
        client = super().parse(address)
        if client.key or not address or address in ("-", "unix", "unix:"):
            return client
        return Client(address.lower().encode(errors="replace"), -1, False)


class _LoggedGuard(Guard):
    """The gate's own log has no keys, and their fingerprints tell clients apart as well."""

    def reserve(self, request: RequestView, context: Context, overrides: Any = None) -> Any:
        if (reservation := super().reserve(request, context, overrides)) is not None:
            for limit, charge in zip(reservation.match.limits, reservation.charges, strict=True):
                keys = is_keyless(charge.key) and (json_object(request.raw) or {}).get("keys")
                if isinstance(keys, dict):
                    found = keys.get(" + ".join(map(str, limit.policy.key_sources)))
                    charge.key = encode(str(found)) if found else charge.key
        return reservation


class Replay:
    def __init__(self, settings: Settings) -> None:
        """The setting `mode` is ignored, as a replay is to show whom the policies would limit."""
        enforced = settings.changed(headers=(), mode="enforce")
        self._plan = Plan(enforced, "", clients=_LoggedClients(settings))
        self._time = VirtualTime()
        self._engine = Engine(self._plan, "memory://", None, self._time.now_s)
        self._plan.clients.on_missing.clear()  # The report says what a log lacks.
        for limit in self._plan.shares:
            limit.fair_share = None
        if (tokens := self._plan.clients.tokens) is not None:
            tokens.clock = self._time.now_s
        self._guard = _LoggedGuard(Limiter._around(self._engine), "replay")
        self._gaps = Gaps(settings)
        self._demands = {limit: Demand(limit) for limit in self._plan.limits}
        self._timeline = Timeline(self._totals)
        self._report = Report()
        if settings.mode != "enforce":
            note = f'the mode is "{settings.mode}", and this shows what "enforce" would do'
            self._report.notes.append(note)

    def run(self, entries: Iterable[Entry]) -> Report:
        report, timeline, latest = self._report, self._timeline, 0
        for entry in entries:
            report.requests += 1
            self._time.advance_to(now := entry.time_us)
            if now < latest:
                self._gaps.late += 1
            else:
                latest = now
            if not timeline.span_start_us <= now < timeline.span_end_us:
                timeline.begin_span(now)
            self._decide(entry)
        last_us = self._time.now_us
        self._time.advance_to(NEVER)
        self._time.now_us = last_us
        timeline.close(last_us)
        report.start, report.end = timeline.first_us / 1e6, timeline.last_us / 1e6
        report.allowed = report.requests - report.limited - report.rejected
        for index, outcomes in enumerate(self._outcomes()):
            limit = self._plan.limits[index]
            report.policies[limit.rule.name] = self._summary(index, limit, outcomes)
        report.notes += self._gaps.notes(report.requests, self._demands)
        if evictions := snapshot([self._engine]).evictions:
            report.notes.append(
                f"the table was full, and dropped {evictions:,} counters; raise capacity"
            )
        return report

    def _decide(self, entry: Entry) -> None:
        gaps, steps = self._gaps, None
        request, context = LoggedRequest(entry, gaps.headers), Context(TEXT)
        if gaps.needs_hosts and not request.host():
            gaps.without_host += 1
        try:
            steps = self._guard.steps(request, context, None, None)
        except (Denied, BadRequest):
            self._report.rejected += 1
        if request.client.unnamed or not request.client.key:
            gaps.add_without_client(request)
        if steps is None:
            self._conclude(entry, request, context)
        else:
            self._time.run(self._conclude_after(steps, entry, request, context))

    def _conclude_after(
        self, steps: Steps, entry: Entry, request: LoggedRequest, context: Context
    ) -> Steps:
        yield from steps
        if context.refusal is None:
            self._gaps.add_wait((self._time.now_us - entry.time_us) / 1e6)
        self._conclude(entry, request, context)

    def _conclude(self, entry: Entry, request: LoggedRequest, context: Context) -> None:
        if (reservation := context.latest) is None:
            return
        now, status = entry.time_us, entry.status
        self._report.limited += context.refusal is not None
        match, charges, verdicts = reservation.match, reservation.charges, reservation.verdicts
        may_refund = match.heeds_response or match.holds_slots
        if may_refund:
            context.end(status)
            context.settle()
        for index, limit in enumerate(match.limits):
            charge = charges[index]
            cost = 0 if may_refund and _is_refunded(limit, status) else charge.cost
            self._demands[limit].add(request, charge.key, cost, now, not verdicts[index].allowed)

    def _totals(self) -> Totals:
        counts = self._outcomes()
        return [(each["allowed"], each["limited"] + each["shadow_limited"]) for each in counts]

    def _outcomes(self) -> list[dict[str, int]]:
        return self._engine.store.stats.outcomes([limit.rule for limit in self._plan.limits])

    def _summary(self, index: int, limit: Limit, outcomes: dict[str, int]) -> PolicyReport:
        demand = self._demands[limit]
        allowed, limited = self._timeline.columns(index)
        return PolicyReport(
            **outcomes,
            clients=len(demand.clients),
            clients_limited=sum(client.limited > 0 for client in demand.clients.values()),
            hardest_hit=demand.hardest_hit(_HARDEST_HIT),
            limit_for_99_percent=demand.limit_for_share(990),
            limit_for_99_9_percent=demand.limit_for_share(999),
            allowed_over_time=allowed,
            limited_over_time=limited,
        )


def _is_refunded(limit: Limit, status: int) -> bool:
    """Whether a request that has ended with this status leaves no charge under the limit."""
    if not limit.policy.count:
        return limit.rule.algorithm.holds_slot
    if status == NO_STATUS:
        raise LogError(
            f"{limit.policy.name} counts by status, and the log has none. Say where it is, with "
            "$status in --log-format or with --field status=NAME"
        )
    return not limit.counts(status)
