"""Rate limiting for Django: a middleware that `settings.LIMITGATE` configures, and `rate_limit`."""

from limitgate._http.second_worker import note_lazy_views
from limitgate._http.versions import require
from limitgate.django import checks, isolation, site
from limitgate.django.decorator import rate_limit
from limitgate.django.middleware import RateLimitMiddleware

__all__ = ["RateLimitMiddleware", "rate_limit"]

require("django")
checks.register()
note_lazy_views(site.load_views)
isolation.clear_before_each_test()
