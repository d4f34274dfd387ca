"""Path patterns as a tree of segments, so that a look-up costs the same for any number of them."""

from collections.abc import Iterable
from typing import Any

from limitgate._config.patterns import ANY, PathPattern, Pieces
from limitgate._core.view import RequestView
from limitgate._request.globs import Globs, folded
from limitgate._request.paths import (
    has_one_reading,
    may_be_excepted,
    readings,
    with_encoded_slashes,
)


class Node:
    """A prefix. A path that reaches it is under the patterns marked here and above."""

    def __init__(self, parent: "Node | None") -> None:
        self.parent = parent
        self.literals: dict[str, Node] = {}
        #: Where any segment that is not empty leads.
        self.any: Node | None = None
        self.globs: Globs | None = None
        #: The numbers of the patterns that end here.
        self.marks: list[int] = []
        #: For the tree's owner: what it has made of the marks here and above.
        self.selection: Any = None

    def child(self, pieces: Pieces) -> "Node":
        """The node for a pattern's next segment, which is added if need be."""
        if len(pieces) == 1:
            return self.literals.setdefault(pieces[0], Node(self))
        if pieces == ANY:
            self.any = self.any or Node(self)
            return self.any
        self.globs = self.globs or Globs()
        child: Node = self.globs.setdefault(pieces, Node(self))
        return child

    def walk(self, path: str, start: int, with_formats: bool, found: list["Node"]) -> None:
        """Add the nodes at which the segments from `start` on end up, along every branch.

        `with_formats` lets the last segment match without its suffix, as "login.json" does "login".
        """
        node, length = self, len(path)
        while start < length:
            end = path.find("/", start)
            if end < 0:
                end = length
            segment = path[start:end]
            start = end + 1
            below = node.literals.get(segment)
            if node.any is not None and segment:
                if below is None:
                    below = node.any
                else:
                    node.any.walk(path, start, with_formats, found)
            if node.globs is not None:
                for branch in node.globs.find(segment):
                    if below is None:
                        below = branch
                    else:
                        branch.walk(path, start, with_formats, found)
            if with_formats and start >= length and "." in segment:
                node._add_stem(segment[: segment.find(".")], found)
                node._add_stem(segment[: segment.rfind(".")], found)
            if below is None:
                break
            node = below
        found.append(node)

    def inherited(self) -> list[int]:
        """The marks on this prefix and on every shorter one."""
        marks: list[int] = []
        node: Node | None = self
        while node is not None:
            marks += node.marks
            node = node.parent
        return marks

    def _add_stem(self, stem: str, found: list["Node"]) -> None:
        if stem in self.literals:
            found.append(self.literals[stem])
        if self.globs is not None:
            found += self.globs.find(stem)


class Tree:
    """Patterns that set limits: they match any reading of a path, in any letter case."""

    def __init__(self) -> None:
        self.root = Node(None)
        self.has_branches = False
        self._has_wildcards = False

    def add(self, segments: Iterable[Pieces], mark: int) -> None:
        node = self.root
        for pieces in segments:
            node = node.child(folded(pieces))
            self.has_branches = True
            self._has_wildcards |= len(pieces) > 1
        node.marks.append(mark)

    def locate(self, request: RequestView, found: list[Node]) -> None:
        """Add nodes that between them inherit the mark of every pattern that matches."""
        if not self.has_branches:
            found.append(self.root)
        elif self.reads_one_way(request):
            self.root.walk(request.path.casefold(), 1, True, found)
        else:
            for reading in readings(request):
                self.root.walk(reading, 1, True, found)

    def reads_one_way(self, request: RequestView) -> bool:
        """An encoded slash can hide only in a wildcard's segment, or in a format's suffix."""
        if not has_one_reading(request.path):
            return False
        return not ((self._has_wildcards or "." in request.path) and request.has_encoded_slash())

    def covers(self, request: RequestView) -> bool:
        found: list[Node] = []
        self.locate(request, found)
        return _any_under_a_mark(found)


class Exceptions:
    """Patterns that lift limits: they match only a path that is plainly theirs, case included."""

    def __init__(self, patterns: Iterable[PathPattern]) -> None:
        self._root = Node(None)
        for pattern in patterns:
            node = self._root
            for pieces in pattern.segments:
                node = node.child(pieces)
            node.marks.append(0)

    def cover(self, request: RequestView) -> bool:
        if not self._hold(request.path) or not may_be_excepted(request.path):
            return False
        if not request.has_encoded_slash():
            return True
        return self._hold(with_encoded_slashes(request.sent_path()))

    def _hold(self, path: str) -> bool:
        found: list[Node] = []
        self._root.walk(path, 1, False, found)
        return _any_under_a_mark(found)


def _any_under_a_mark(nodes: list[Node]) -> bool:
    for node in nodes:
        if node.inherited():
            return True
    return False


def tree_of(patterns: Iterable[PathPattern]) -> Tree:
    """A tree whose marks are the positions of the patterns."""
    tree = Tree()
    for position, pattern in enumerate(patterns):
        tree.add(pattern.segments, position)
    return tree
