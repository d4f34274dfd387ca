"""What the logs lack. A gap that spoils the whole answer is refused, and any other is noted."""

from collections.abc import Mapping

from limitgate._config.http import Source
from limitgate._config.schema import Policy, Settings
from limitgate._engine.limits import Limit
from limitgate._replay.demand import Demand
from limitgate._replay.entries import CLIENT_IS_KNOWN, LogError
from limitgate._replay.request import LoggedRequest, variable_of

# These are read to tell a preflight or a WebSocket, and no policy names them.
_ALWAYS_READ = ("origin", "access-control-request-method", "upgrade", "sec-websocket-version")


class Gaps:
    def __init__(self, settings: Settings) -> None:
        self._client_header = settings.client_ip_header
        self._shares = [each.name for each in settings.policies if each.is_fair_share]
        self.needs_hosts = any(map(_needs_host, settings.policies))
        #: The headers that were asked for, and whether any line had a field for each.
        self.headers: dict[str, bool] = {}
        self.without_host = 0
        #: Requests that came too far out of order to be put in their place.
        self.late = 0
        self._without_client = self._without_client_field = self._held = 0
        self._longest_wait_s = 0.0

    def add_wait(self, wait_s: float) -> None:
        self._held += wait_s > 0
        self._longest_wait_s = max(self._longest_wait_s, wait_s)

    def add_without_client(self, request: LoggedRequest) -> None:
        """Count a request that has no address, or only that of a trusted proxy."""
        self._without_client += 1
        fields = (variable_of(self._client_header), CLIENT_IS_KNOWN)
        if not request.client.key or all(request.logged(each) is None for each in fields):
            self._without_client_field += 1

    def notes(self, requests: int, demands: Mapping[Limit, Demand]) -> list[str]:
        """Raises `LogError` where a note would not be enough."""
        by_address = any(demand.counts_addresses() for demand in demands.values())
        notes = self._order_notes(requests) + self._client_notes(requests, by_address)
        if self._held:
            notes.append(
                f"{self._held:,} of the allowed requests would have waited, for up to "
                f"{self._longest_wait_s:.1f} s. A log does not show what that does to later ones"
            )
        for name in self._shares:
            notes.append(
                f"{name}: a log does not show what fair share would shed, so it is left out"
            )
        explained = {self._client_header, *_ALWAYS_READ}
        if self.needs_hosts:
            explained.add("host")
        for limit, demand in demands.items():
            notes += self._policy_notes(limit, demand, requests)
            key = limit.policy.key_sources
            explained |= {each.name if each.kind == "header" else each.kind for each in key}
        for name, is_logged in self.headers.items():
            if not is_logged and name not in explained:
                notes.append(f"the header {name} is not in the log, so it counted as not sent")
        return notes

    def _order_notes(self, requests: int) -> list[str]:
        note = f"{self.late:,} of {requests:,} requests are too far out of order to be replayed"
        if self.late * 100 > requests:
            raise LogError(f"{note}. Name each log as an argument, in place of joining them")
        return [f"{note} in their place"] if self.late else []

    def _client_notes(self, requests: int, by_address: bool) -> list[str]:
        header, variable = self._client_header, variable_of(self._client_header)
        if by_address and requests and self._without_client_field == requests:
            raise LogError(
                f"the log names no client: each request has no address, or that of a trusted proxy "
                f"and no {header}. If the log holds the client, say where, with ${variable} in "
                f"--log-format or with --field {variable}=NAME. If not, have the server log it"
            )
        if not self._without_client:
            return []
        return [
            f"{self._without_client:,} of {requests:,} requests have no address, or that of a "
            f"trusted proxy and no {header}, so their clients cannot be told apart"
        ]

    def _policy_notes(self, limit: Limit, demand: Demand, requests: int) -> list[str]:
        policy, notes = limit.policy, []
        if policy.manual:
            notes.append("only code applies it, so no log line meets it")
        elif policy.algorithm == "concurrency":
            notes.append("a log does not show which requests overlapped, so none is limited")
        if _needs_host(policy) and self.without_host:
            extent = _extent(self.without_host, requests)
            notes.append(f"its host is not in the log{extent}, so no such line meets it")
        if policy.cost == "tokens":
            notes.append("tokens are not replayed, so none is counted")
        if policy.cost_header:
            notes.append(f"{policy.cost_header} is not in the log, so each estimate stands")
        if missing := demand.requests_without_key():
            key = " + ".join(map(str, policy.key_sources))
            extent = _extent(missing, sum(client.requests for client in demand.clients.values()))
            notes.append(f"its key {key} is not in the log{extent}, so the address was counted")
        return [f"{policy.name}: {each}" for each in notes]


def _needs_host(policy: Policy) -> bool:
    return bool(policy.host) or Source("host") in policy.when


def _extent(some: int, total: int) -> str:
    return "" if some == total else f" for {some:,} of {total:,} requests"
