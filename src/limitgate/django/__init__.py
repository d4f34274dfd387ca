"""Rate limiting for Django: a middleware that `settings.LIMITGATE` configures, and `rate_limit`."""

from limitgate._http.versions import require
from limitgate.django import checks
from limitgate.django.decorator import rate_limit
from limitgate.django.middleware import RateLimitMiddleware

__all__ = ["RateLimitMiddleware", "rate_limit"]

require("django")
checks.register()
