"""Which policies apply to a request, at a cost that does not grow with their number.

Candidates are looked up: by a value, such as the host, and then by path. Only a candidate's other
conditions are tested.
"""

from collections.abc import Callable, Sequence
from typing import Any, Final

from limitgate._config.http import Source
from limitgate._config.patterns import Pieces
from limitgate._config.policy import Policy
from limitgate._core.errors import BadRequest
from limitgate._core.view import RequestView
from limitgate._request.conditions import Condition, Matches, find_loosely
from limitgate._request.globs import Globs
from limitgate._request.sources import Reader
from limitgate._request.trees import Node, Tree

# Requests choose which policies meet, so the sets that are kept have a bound on their total size.
# Past it, a set is made anew for each request.
_ROOM: Final = 500_000
_SET_OVERHEAD: Final = 16
# A token or a body is read only for a request that needs it, and a parameter has its path.
_UNINDEXED: Final = ("body", "claim", "param")


class _Candidate:
    def __init__(self, position: int, conditions: list[Condition], replaced: list[int]) -> None:
        self.position = position
        self.conditions = conditions
        #: The conditions that finding this candidate does not prove.
        self.untested = list(conditions)
        #: The positions of the policies that it replaces.
        self.replaced = replaced

    def applies(self, request: RequestView) -> bool:
        for condition in self.untested:
            if not condition.holds(request):
                return False
        return True

    def surely_applies(self, request: RequestView) -> bool:
        for condition in self.conditions:
            if not condition.surely_holds(request):
                return False
        return True


class _Selection:
    """A set of policies, in the file's order."""

    def __init__(
        self, positions: tuple[int, ...], candidates: list[_Candidate], built: Any
    ) -> None:
        self.positions = positions
        self.candidates = candidates
        self.built = built
        #: Whether all of them apply to any request that finds them.
        self.is_final = not any(each.untested or each.replaced for each in candidates)
        #: Its union with each other set that it has been found with.
        self.joined: dict[_Selection, _Selection] = {}


class _Index:
    """The policies that ask for some values of one source: a tree for each set of values."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.globs = Globs()
        self.trees: dict[frozenset[Pieces], Tree] = {}

    def tree_for(self, patterns: frozenset[Pieces]) -> Tree:
        if patterns not in self.trees:
            self.trees[patterns] = Tree()
            for pieces in patterns:
                self.globs.setdefault(pieces, []).append(self.trees[patterns])
        return self.trees[patterns]


class Matcher:
    """Maps a request to `build(the positions of the policies that apply to it)`."""

    def __init__(
        self,
        policies: Sequence[Policy],
        conditions: Sequence[list[Condition]],
        build: Callable[[tuple[int, ...]], Any],
    ) -> None:
        self._build = build
        self._known: dict[tuple[int, ...], _Selection] = {}
        self._room = _ROOM
        self._tree = Tree()
        self._candidates: list[_Candidate] = []
        #: Whether a policy that goes by the path may refuse a request.
        self._is_strict = False
        positions = {policy.name.casefold(): n for n, policy in enumerate(policies)}
        indexes: dict[Source, _Index] = {}
        for position, policy in enumerate(policies):
            replaced = [positions[name.casefold()] for name in policy.replaces]
            if policy.mode == "shadow":  # A trial must not lift a real limit.
                replaced = [each for each in replaced if policies[each].mode == "shadow"]
            else:
                self._is_strict |= any(c.source.kind == "path" for c in conditions[position])
            self._candidates.append(_Candidate(position, conditions[position], replaced))
            if not policy.manual:
                self._file(policy, self._candidates[position], indexes)
        self._indexes = list(indexes.values())
        #: The candidates for every request, if no policy has anything to be looked up by.
        self._everywhere: _Selection | None = None
        if not indexes and not self._tree.has_branches:
            self._everywhere = self._selection_at(self._tree.root)

    def match(self, request: RequestView) -> Any:
        selection = self._everywhere
        if selection is None or not selection.is_final:
            selection = self._selection_for(request)
        return selection.built

    def _selection_for(self, request: RequestView) -> _Selection:
        selection = self._everywhere
        try:
            if selection is None:
                selection = self._candidates_for(request)
            return selection if selection.is_final else self._narrowed(selection, request)
        except BadRequest:
            if self._is_strict or request.readings is not None:
                raise
            request.readings = [request.path.casefold()]
            return self._selection_for(request)

    def replacers(self, position: int, request: RequestView) -> list[int]:
        """The policies that take the place of one, for a request."""
        replacing = [each for each in self._candidates if position in each.replaced]
        return [each.position for each in replacing if each.surely_applies(request)]

    def _file(self, policy: Policy, candidate: _Candidate, indexes: dict[Source, _Index]) -> None:
        tree = self._tree
        if policy.path:
            del candidate.untested[0]
        for condition in candidate.untested:
            if isinstance(condition, Matches) and condition.source.kind not in _UNINDEXED:
                index = indexes.setdefault(condition.source, _Index(condition.reader))
                tree = index.tree_for(frozenset(condition.patterns))
                candidate.untested.remove(condition)
                break
        for segments in [pattern.segments for pattern in policy.path] or [()]:
            tree.add(segments, candidate.position)

    def _candidates_for(self, request: RequestView) -> _Selection:
        found: list[Node] = []
        self._tree.locate(request, found)
        for index in self._indexes:
            for trees in find_loosely(index.globs, index.reader, request):
                for tree in trees:
                    tree.locate(request, found)
        selection = self._selection_at(found[0])
        for position in range(1, len(found)):
            other = self._selection_at(found[position])
            selection = selection.joined.get(other) or self._union(selection, other)
        return selection

    def _narrowed(self, selection: _Selection, request: RequestView) -> _Selection:
        kept: list[int] = []
        replaced: list[int] = []
        for candidate in selection.candidates:
            if candidate.applies(request):
                kept.append(candidate.position)
                if candidate.replaced and candidate.surely_applies(request):
                    replaced += candidate.replaced
        if replaced:
            kept = sorted(set(kept).difference(replaced))
        return self._selection(kept) if len(kept) < len(selection.positions) else selection

    def _selection_at(self, node: Node) -> _Selection:
        selection: _Selection | None = node.selection
        if selection is None:
            selection = self._selection(sorted(set(node.inherited())))
            if self._room > 0:
                node.selection = selection
        return selection

    def _union(self, one: _Selection, other: _Selection) -> _Selection:
        union = self._selection(sorted({*one.positions, *other.positions}))
        if self._room > 0:
            self._room -= _SET_OVERHEAD
            one.joined[other] = union
        return union

    def _selection(self, in_order: list[int]) -> _Selection:
        positions = tuple(in_order)
        selection = self._known.get(positions)
        if selection is None:
            candidates = [self._candidates[position] for position in positions]
            selection = _Selection(positions, candidates, self._build(positions))
            if self._room > 0:
                self._room -= len(positions) + _SET_OVERHEAD
                self._known[positions] = selection
        return selection
