"""What our replacements for the throttles of REST framework and of Ninja share."""

import functools
from typing import Any

from limitgate._config.durations import Rate
from limitgate._core.errors import PolicyError
from limitgate._http.context import CONTEXT
from limitgate._http.guard import default_guard
from limitgate.django.conf import configured_guard
from limitgate.django.exchange import raw_of, view_of
from limitgate.django.limits import ViewLimit


class StockThrottle:
    """A framework's own kind of throttle. Tells a subclass that its bookkeeping has no effect."""

    scope: Any
    num_requests: Any
    duration: Any

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        module = getattr(cls, "throttle_success").__module__  # noqa: B009
        if module not in ("rest_framework.throttling", "ninja.throttling"):
            raise PolicyError(
                f"{cls.__name__}.throttle_success would never be called, as the store counts a "
                "request as it admits it. To count only some requests, use Throttle with count=, "
                "skip= or login="
            )

    def _limit(self) -> ViewLimit:
        scope = self.scope or type(self).__qualname__
        return _limit_of_scope(scope, self.num_requests, self.duration)

    @functools.cached_property
    def history(self) -> list[float]:
        raise AttributeError(
            f"{type(self).__name__}.history: limitgate keeps no list of requests; "
            "read request.rate_limit.remaining and .reset_at"
        )


@functools.lru_cache(1024)
def _limit_of_scope(scope: str, count: Any, window_s: Any) -> ViewLimit:
    """The limit behind a framework's own kind of throttle."""
    rate = Rate(count, window_s)
    return ViewLimit(str(rate), name=f"{rate} {scope}")


def address_of(request: Any, named: str | None) -> str:
    """What a client is counted by. `named` is its address by the framework's own `NUM_PROXIES`."""
    outer = getattr(raw_of(request).get(CONTEXT), "guard", None)
    clients = (outer or configured_guard() or default_guard()).plan().clients
    client = clients.identify(view_of(request)) if named is None else clients.parse(named)
    return client.key.decode() or named or ""
