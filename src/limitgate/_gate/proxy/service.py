"""What the connections of one event loop share."""

import asyncio
from email.utils import formatdate

from limitgate._engine.limiter import Limiter
from limitgate._gate.logs import LogWriter
from limitgate._gate.options import Options
from limitgate._gate.proxy.access_log import AccessLog
from limitgate._gate.proxy.batch import Batch
from limitgate._gate.proxy.exchange import Exchange
from limitgate._gate.proxy.open_connections import OpenConnections
from limitgate._gate.proxy.pool import Pool
from limitgate._gate.scoreboard import (
    BOUNDS_US,
    DROPPED_ACCESS_LINES,
    LATENCY_BUCKETS,
    LATENCY_SUM_US,
    Scores,
)
from limitgate._http.guard import Guard

# A client may be sending its next request just as the drain begins. That one is still answered.
_IDLE_GRACE_S = 1.0


class Service:
    def __init__(
        self, limiter: Limiter, options: Options, scores: Scores, loop: asyncio.AbstractEventLoop
    ) -> None:
        self.options = options
        self.has_tls = options.tls is not None
        self.head_timeout_s = options.head_timeout_s
        self.idle_timeout_s = options.idle_timeout_s
        self.upstream_timeout_s = options.upstream_timeout_s
        self.scores = scores
        self._words = scores.words
        self.batch = Batch(loop)
        self.guard = Guard(limiter, "gate")
        self.connections = OpenConnections(options.max_connections, self.guard, scores)
        self.pool = Pool(options, self.batch, scores)
        self.access_log: AccessLog | None = None
        if options.access_log is not None:
            self.access_log = AccessLog(LogWriter(options.access_log, scores, DROPPED_ACCESS_LINES))
        self.draining = False
        #: The time of the last tick. Deadlines are kept against it, so no request needs a timer.
        self.now = 0.0
        self.date_line = ""

    def tick(self, now: float) -> None:
        self.now = now
        self.guard.plan()  # So that no request has to wait while a reload is compiled.
        self.date_line = f"\r\nDate: {formatdate(usegmt=True)}"
        self.connections.tick(now)
        self.pool.tick(now)
        if self.access_log is not None:
            self.access_log.flush()

    def record(self, exchange: Exchange) -> None:
        """An exchange has ended."""
        self._words[exchange.final_status()] += 1
        if self.access_log is not None:
            self.access_log.add(exchange)

    def record_latency(self, latency_us: int) -> None:
        position = LATENCY_BUCKETS
        for bound_us in BOUNDS_US:
            if latency_us <= bound_us:
                break
            position += 1
        self._words[position] += 1
        self._words[LATENCY_SUM_US] += latency_us

    def idle_grace_end(self) -> float:
        """While draining, the latest deadline for a connection with no request."""
        return self.now + _IDLE_GRACE_S
