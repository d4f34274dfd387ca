"""Looking text up among patterns in which `*` is any text."""

from typing import Any

from limitgate._config.patterns import Pieces


class _Glob:
    """A pattern whose two ends are known to fit."""

    def __init__(self, middle: list[str], target: Any) -> None:
        self.middle = middle
        self.target = target

    def fits(self, text: str, start: int, end: int) -> bool:
        """The first place for each piece leaves the most room, so nothing is tried twice."""
        for piece in self.middle:
            start = text.find(piece, start, end)
            if start < 0:
                return False
            start += len(piece)
        return True


class _Shape:
    """The patterns that have this many characters before their first star and after their last."""

    def __init__(self, head: int, tail: int) -> None:
        self.head = head
        self.tail = tail
        self.by_ends: dict[str, list[_Glob]] = {}


class Globs:
    """Maps patterns to targets. Only patterns that share both of their ends are tried in turn."""

    def __init__(self) -> None:
        self._targets: dict[Pieces, Any] = {}
        self._exact: dict[str, Any] = {}
        self._shapes: list[_Shape] = []
        self._by_lengths: dict[tuple[int, int], _Shape] = {}

    def setdefault(self, pieces: Pieces, target: Any) -> Any:
        """Add a pattern, unless it is there. Gives its target, which must not be `None`."""
        if len(pieces) == 1:
            return self._exact.setdefault(pieces[0], target)
        if pieces not in self._targets:
            self._targets[pieces] = target
            lengths = len(pieces[0]), len(pieces[-1])
            if lengths not in self._by_lengths:
                self._by_lengths[lengths] = _Shape(lengths[0], lengths[1])
                self._shapes.append(self._by_lengths[lengths])
            globs = self._by_lengths[lengths].by_ends.setdefault(pieces[0] + pieces[-1], [])
            globs.append(_Glob(list(pieces[1:-1]), target))
        return self._targets[pieces]

    def find(self, text: str) -> list[Any]:
        """The targets of the patterns that match the whole of `text`."""
        exact = self._exact.get(text)
        found = [] if exact is None else [exact]
        for shape in self._shapes:
            end = len(text) - shape.tail
            if end >= shape.head:
                globs = shape.by_ends.get(text[: shape.head] + text[end:])
                if globs is not None:
                    for glob in globs:
                        if glob.fits(text, shape.head, end):
                            found.append(glob.target)
        return found


def folded(pieces: Pieces) -> Pieces:
    return tuple([piece.casefold() for piece in pieces])
