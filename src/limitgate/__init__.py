"""HTTP rate limiting that holds exactly across workers, with no server to run."""

from typing import TYPE_CHECKING

from limitgate._config.schema import Policy
from limitgate._core import decision as _decision
from limitgate._core.decision import Decision
from limitgate._core.errors import PolicyError, StoreUnavailable
from limitgate._core.process import process as _process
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

if TYPE_CHECKING:
    from limitgate._core.decision import RateLimited
else:

    def __getattr__(name):
        """Only a program that imports `RateLimited` can catch it, so only that pays for this."""
        if name != "RateLimited":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        _process.may_catch_refusals = True
        return _decision.RateLimited
