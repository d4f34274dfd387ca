"""HTTP rate limiting that holds exactly across workers, with no server to run."""

from limitgate._config.schema import Policy
from limitgate._core.decision import Decision, RateLimited
from limitgate._core.errors import PolicyError, StoreUnavailable
from limitgate._core.request import Request
from limitgate._engine.hold import Hold
from limitgate._engine.limiter import Limiter
from limitgate._engine.metrics import metrics, snapshot

__all__ = [
    "Decision",
    "Hold",
    "Limiter",
    "Policy",
    "PolicyError",
    "RateLimited",
    "Request",
    "StoreUnavailable",
    "metrics",
    "snapshot",
]
