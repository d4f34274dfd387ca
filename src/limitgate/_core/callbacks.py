"""Calling the user's functions of a request, such as `key` and `cost`."""

from collections.abc import Callable
from typing import Any

from limitgate._core.request import Request
from limitgate._core.view import RequestView


class Pending(TypeError):
    """A function answered with an awaitable. This is also the wait for that answer."""

    def __init__(self, answers: dict[int, Any], function_id: int) -> None:
        super().__init__("async key, cost, tier and skip functions work under ASGI only")
        self._answers = answers
        self._function_id = function_id

    def block(self) -> None:
        raise self

    async def start(self) -> None:
        self._answers[self._function_id] = await self._answers[self._function_id]


def request_of(view: RequestView) -> Request:
    request = Request.__new__(Request)
    request._view = view
    return request


def ask(function: Callable[[Any], Any], view: RequestView) -> Any:
    """What a user's function says of a request. Each is called at most once."""
    if view.answers is None:
        view.answers = {}
    elif id(function) in view.answers:
        return view.answers[id(function)]
    answer = view.answers[id(function)] = function(request_of(view))
    if hasattr(answer, "__await__"):
        raise Pending(view.answers, id(function))
    return answer
