"""Looking text up among patterns in which `*` is any text."""

from typing import Any

from limitgate._config.patterns import Pieces


class Globs:
    """Maps patterns to targets. Only patterns that share both of their ends are tried in turn."""

    def __init__(self) -> None:
        self._targets: dict[Pieces, Any] = {}
        self._exact: dict[str, Any] = {}
        #: By the lengths of the text before the first star and after the last, then by that text.
        self._patterns: dict[tuple[int, int], dict[str, list[Pieces]]] = {}

    def setdefault(self, pieces: Pieces, target: Any) -> Any:
        """Add a pattern, unless it is there. Gives its target, which must not be `None`."""
        if len(pieces) == 1:
            return self._exact.setdefault(pieces[0], target)
        if pieces not in self._targets:
            by_ends = self._patterns.setdefault((len(pieces[0]), len(pieces[-1])), {})
            by_ends.setdefault(pieces[0] + pieces[-1], []).append(pieces)
        return self._targets.setdefault(pieces, target)

    def find(self, text: str) -> list[Any]:
        """The targets of the patterns that match the whole of `text`."""
        exact = self._exact.get(text)
        found = [] if exact is None else [exact]
        for (head, tail), by_ends in self._patterns.items():
            end = len(text) - tail
            if end >= head:
                for pieces in by_ends.get(text[:head] + text[end:], ()):
                    if _middle_fits(pieces, text, head, end):
                        found.append(self._targets[pieces])
        return found


def _middle_fits(pieces: Pieces, text: str, start: int, end: int) -> bool:
    """The first place for each piece leaves the most room, so nothing is tried twice."""
    for piece in pieces[1:-1]:
        start = text.find(piece, start, end)
        if start < 0:
            return False
        start += len(piece)
    return True


def folded(pieces: Pieces) -> Pieces:
    return tuple([piece.casefold() for piece in pieces])
