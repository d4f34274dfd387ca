"""Whether one pattern matches all that another does. Where that is not plain, the answer is no."""

import fnmatch
import glob
from collections.abc import Iterable, Sequence
from typing import Any, Generic, TypeVar

from limitgate._config.http import Source
from limitgate._config.patterns import ANY, Pieces, pieces_of

T = TypeVar("T")


def covers(wider: Pieces, own: Pieces) -> bool:
    """A NUL stands for a wildcard of `own`, as only a wildcard of `wider` can match it."""
    return fnmatch.fnmatchcase("\0".join(own), "*".join(map(glob.escape, wider)))


class PathIndex(Generic[T]):
    """Items filed under path patterns."""

    def __init__(self) -> None:
        self._items: list[T] = []
        self._literals: dict[Pieces, PathIndex[T]] = {}
        self._wildcards: dict[Pieces, PathIndex[T]] = {}

    def add(self, segments: Iterable[Pieces], item: T) -> None:
        node = self
        for pieces in segments:
            below = node._literals if len(pieces) == 1 else node._wildcards
            node = below.setdefault(pieces, PathIndex())
        node._items.append(item)

    def over(self, segments: Iterable[Pieces]) -> list[T]:
        """The items of the patterns that match every path that these segments do."""
        nodes, found = [self], list(self._items)
        for own in segments:
            nodes = [below for node in nodes for below in node._below(own)]
            found += [item for node in nodes for item in node._items]
        return found

    def _below(self, own: Pieces) -> "list[PathIndex[T]]":
        wider = [node for pieces, node in self._wildcards.items() if covers(pieces, own)]
        return [*wider, self._literals[own]] if own in self._literals else wider


def includes(source: Source, wider: Sequence[Any], own: Sequence[Any]) -> bool:
    """Whether the values `wider` of a source match every request that `own` do. () is all."""
    if not wider:
        return True
    if source.kind == "path":
        index: PathIndex[bool] = PathIndex()
        for pattern in wider:
            index.add(pattern.segments, True)
        return all(index.over(each) for each in [path.segments for path in own] or [(ANY,)])
    if source.kind == "ip":
        if not own:
            return any(each.prefixlen == 0 and each.version == 4 for each in wider)
        return all(any(o.version == w.version and o.subnet_of(w) for w in wider) for o in own)
    if source.kind == "method":
        return bool(own) and set(own) <= _with_head(wider)
    if not own:  # Any other source may be missing.
        return source.kind == "host" and "*" in wider
    wildcards = [pieces_of(each) for each in wider if "*" in each]
    others = set(own).difference(wider)
    return all(any(covers(each, pieces_of(value)) for each in wildcards) for value in others)


def may_overlap(source: Source, one: Sequence[Any], other: Sequence[Any]) -> bool:
    """Whether a request can match two lists of paths, methods or hosts. In doubt it can."""
    if source.kind == "method":
        return not _with_head(one).isdisjoint(_with_head(other))
    if any(sign in each for each in (*one, *other) for sign in "*{"):
        return True
    if source.kind == "host":
        return not set(one).isdisjoint(other)
    pairs = [(f"{a}/".casefold(), f"{b}/".casefold()) for a in one for b in other]
    return any(a.startswith((b, f"{b[:-1]}.")) or b.startswith((a, f"{a[:-1]}.")) for a, b in pairs)


def _with_head(methods: Sequence[str]) -> set[str]:
    return {*methods, "HEAD"} if "GET" in methods else set(methods)
