"""HTTP rate limiting that holds exactly across workers, with no server to run."""

from limitgate.decision import Decision, RateLimited
from limitgate.errors import PolicyError, StoreUnavailable
from limitgate.hold import Hold
from limitgate.limiter import Limiter
from limitgate.policy.schema import Policy
from limitgate.request.view import Request

__all__ = [
    "Decision",
    "Hold",
    "Limiter",
    "Policy",
    "PolicyError",
    "RateLimited",
    "Request",
    "StoreUnavailable",
]
