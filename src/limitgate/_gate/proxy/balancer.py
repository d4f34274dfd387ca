"""Which of the backends' addresses a request goes to, and on which connection."""

from limitgate._gate.proxy.connection import Connection
from limitgate._gate.proxy.upstream import Endpoint, Upstream


class Balancer:
    """Gives each request to the endpoint with the fewest in flight."""

    def __init__(self, listed: list[Endpoint], usable: list[Endpoint]) -> None:
        self.listed = listed
        self._usable = usable
        self._turn = 0
        self.now = 0.0
        #: The Host header for a request that came without one, or else for every request.
        self.host, self.replaces_host = "localhost", False

    def host_for(self, sent: str | None) -> str:
        return sent if sent and not self.replaces_host else self.host

    def connect(self, endpoint: Endpoint, client: Connection | None, request: bytes) -> Upstream:
        raise NotImplementedError

    def send(self, client: Connection, request: bytes, may_reuse: bool) -> Upstream | None:
        """Start a request, which ends with `keep` or `drop`. `None` if no address is known."""
        if not self._usable:
            return None
        endpoint = self._least_busy(self._usable)
        endpoint.in_flight += 1
        while may_reuse and endpoint.idle:
            upstream = endpoint.idle.pop()
            if upstream.is_reusable():
                upstream.reuse(client, request)
                return upstream
        return self.connect(endpoint, client, request)

    def keep(self, upstream: Upstream) -> None:
        """A request has ended, and its connection is fit for another."""
        endpoint = upstream.endpoint
        if not endpoint.is_listed:
            self.drop(upstream, False)
            return
        endpoint.in_flight -= 1
        upstream.client, upstream.idle_since = None, self.now
        upstream.throttle()
        endpoint.idle.append(upstream)

    def drop(self, upstream: Upstream, is_tunnel: bool) -> None:
        """A request has ended, and its connection with it. A tunnel's last frames still arrive."""
        upstream.endpoint.in_flight -= 1
        if is_tunnel:
            upstream.close()
        else:
            upstream.abort()

    def _least_busy(self, usable: list[Endpoint]) -> Endpoint:
        """Equals take turns."""
        count = len(usable)
        self._turn = (self._turn + 1) % count
        best = usable[self._turn]
        for step in range(1, count):
            if not best.in_flight:
                break
            other = usable[(self._turn + step) % count]
            if other.in_flight < best.in_flight:
                best = other
        return best
