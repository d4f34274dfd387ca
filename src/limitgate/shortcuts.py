"""Remembers the requests whose one charge follows from their peer, method and path alone."""

from limitgate.plan import Limit, Match, Plan
from limitgate.policy.http import Source
from limitgate.request import paths
from limitgate.request.view import Request

_MOST_REMEMBERED = 4096
_LONGEST_REMEMBERED = 256
_BY_ADDRESS = (Source("ip"),)


class Shortcuts:
    """What one plan made of earlier requests. It holds no counts, so it cannot go stale."""

    def __init__(self, plan: Plan) -> None:
        self.heeds_path = plan.matcher.heeds_path
        #: By peer.
        self.keys: dict[str | None, bytes] = {}
        #: By method, and by path too if the plan heeds it.
        self.limits: dict[str | tuple[str, str | None], Limit] = {}

    @staticmethod
    def suit(plan: Plan) -> bool:
        """Whether a plan's choice of limits ignores a request's headers and arguments."""
        lists = (plan.settings.allow, plan.settings.deny)
        return not plan.matcher.heeds_host and not any(each and each.values for each in lists)

    def learn(self, request: Request, match: Match) -> None:
        limit, client, method, path = match.plain, request.client, request.method, request.path
        if client.ip != request.peer or client.trusted or method == "OPTIONS":
            return
        if limit is None or match.watched or limit.policy.key != _BY_ADDRESS:
            return
        if len(self.keys) >= _MOST_REMEMBERED:
            self.keys.clear()
        self.keys[request.peer] = client.key
        if len(self.limits) >= _MOST_REMEMBERED:
            self.limits.clear()
        if len(method) + len(path) * self.heeds_path > _LONGEST_REMEMBERED:
            return
        if not self.heeds_path:
            self.limits[method] = limit
        elif path.isascii() and paths.has_one_reading(path):
            self.limits[method, path] = limit
