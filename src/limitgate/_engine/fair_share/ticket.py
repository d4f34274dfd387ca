"""What is known of one request under a fair-share policy."""

from collections.abc import Callable

NEW, WAITING, HOLDING, SHED, ENDED = range(5)


class Ticket:
    def __init__(
        self, key: bytes, weight: int, limit: int, max_wait_s: float, is_shadow: bool
    ) -> None:
        """`limit` is 0 if it is to be found."""
        self.key, self.weight, self.limit = key, weight, limit
        self.max_wait_s, self.is_shadow = max_wait_s, is_shadow
        self.state = NEW
        #: Known once the request competes with others.
        self.bucket = -1
        #: `sent_at` is later than `admitted_at` if a body took time to come.
        self.arrived_at = self.admitted_at = self.sent_at = 0.0
        self.has_queued = self.is_answered = False
        self.round = self.generation = self.charged_s = 0.0
        self.wake: Callable[[], object] = bool
