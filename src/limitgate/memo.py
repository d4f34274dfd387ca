"""A bounded cache."""

from collections.abc import Callable
from typing import TypeVar

Question = TypeVar("Question")
Answer = TypeVar("Answer")

MOST_REMEMBERED = 4096


def remember(
    cache: dict[Question, Answer], question: Question, answer: Answer, most: int = MOST_REMEMBERED
) -> Answer:
    """Starting afresh when full costs far less, on every hit, than tracking the order of use."""
    if len(cache) >= most:
        cache.clear()
    cache[question] = answer
    return answer


class Memo(dict[Question, Answer]):
    """A function's recent answers, by subscript."""

    def __init__(self, answer: Callable[[Question], Answer]) -> None:
        self._answer = answer

    def __missing__(self, question: Question) -> Answer:
        return remember(self, question, self._answer(question))
