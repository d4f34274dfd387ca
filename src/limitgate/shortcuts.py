"""Finds the one charge of a request from its peer, method and path alone, where those settle it."""

from collections.abc import Callable
from typing import TypeVar

from limitgate.plan import Limit, Plan

Question = TypeVar("Question")
Answer = TypeVar("Answer")

_MOST_REMEMBERED = 4096
_LONGEST_PATH = 256


class Memo(dict[Question, Answer]):
    """Remembers a bounded number of a function's answers."""

    def __init__(self, answer: Callable[[Question], Answer]) -> None:
        self._answer = answer

    def __missing__(self, question: Question) -> Answer:
        if len(self) >= _MOST_REMEMBERED:
            self.clear()
        answer = self[question] = self._answer(question)
        return answer


class Shortcuts:
    """`None` from either memo means that the whole request must be read.

    They hold what one plan says and no counts, so they cannot go stale.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.heeds_path = plan.matcher.heeds_path
        self.keys: Memo[str | None, bytes | None] = Memo(self._key_of)
        #: By method, and by path too if the plan heeds it.
        self.limits: Memo[str | tuple[str, str], Limit | None] = Memo(self._limit_of)

    @staticmethod
    def suit(plan: Plan) -> bool:
        """Whether a plan has limits by address, and chooses them without looking at headers."""
        lists = (plan.settings.allow, plan.settings.deny)
        return (
            any(limit.by_address for limit in plan.limits)
            and not plan.matcher.heeds_host
            and not any(each and each.values for each in lists)
        )

    def _key_of(self, peer: str | None) -> bytes | None:
        client = self._plan.clients.parse(peer)
        return None if client.trusted or not client.ip or self._plan.lists(client) else client.key

    def _limit_of(self, route: str | tuple[str, str]) -> Limit | None:
        method, path = (route, "/") if isinstance(route, str) else route
        if len(method) + len(path) > _LONGEST_PATH or not path.isascii():
            raise LookupError  # Too long to remember, or in an encoding that only its door knows.
        match = self._plan.matcher.match_plain(method, path)
        if match is None or match.watched or method == "OPTIONS":
            return None
        return match.plain if match.plain and match.plain.by_address else None
