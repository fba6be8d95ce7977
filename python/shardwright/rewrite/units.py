"""The parts of a rewrite that can be kept or dropped alone.

A unit is a region together with the rewrites that fed it. Rewrites that feed no region form
connected units of their own. Units are found by comparing the module before and after, so no pass
has to declare them.
"""

import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from shardwright.ir.mlir import Module, Op, Value, ir
from shardwright.ir.ops import block_arguments, walk
from shardwright.ir.origins import Origin, Origins

_REGION = "sdy.manual_computation"
_FRAME = ("builtin.module", "sdy.mesh", "func.func", "func.return")

_Census = defaultdict[Origin, list[tuple[str, ir.Type | None]]]


@dataclass(frozen=True)
class Unit:
    origins: frozenset[Origin]
    first: Op
    """Its first operation on arrays in the original, which names it."""
    structure: Hashable
    """The same for the units of equal layers."""


class Units:
    """`original` is inlined. `roots` are the origins at which patterns fired.

    Each of the `tied` sets is in one unit.
    """

    def __init__(
        self,
        original: Module,
        rewritten: Module,
        origins: Origins,
        roots: set[Origin],
        tied: Sequence[set[Origin]] = (),
    ) -> None:
        self._ops: dict[Origin, Op] = {}
        self._kinds: dict[Origin, Hashable] = {}
        self._edges: list[tuple[Origin, Origin]] = []
        self._readers: defaultdict[Value, list[Origin]] = defaultdict(list)
        self._leaders: dict[Origin, Origin] = {}
        before = self._read_dataflow(original, origins)
        after, region_of = _read_rewritten(rewritten, origins, before)
        changed = {each for each in self._ops if not _are_same(after[each], before[each])}
        grown = {each for each in changed if after[each] and _has_more(after[each], before[each])}
        made = roots.union(region_of, grown, *tied)
        self._leaders = {o: o for o in self._ops if o in made or o in changed}
        self._group(region_of)
        for run in tied:
            for pair in itertools.pairwise(sorted(run & self._leaders.keys())):
                self._join(*pair)
        members: defaultdict[Origin, list[Origin]] = defaultdict(list)
        for origin in self._leaders:
            members[self._leader(origin)].append(origin)
        # What was only erased was dead, and arithmetic on scalars costs nothing.
        groups = [
            group
            for group in members.values()
            if not made.isdisjoint(group) and any(_has_arrays(self._ops[o]) for o in group)
        ]
        self.units = list(map(self._unit, groups))

    def _unit(self, group: list[Origin]) -> Unit:
        first = next(filter(_has_arrays, map(self.operation, group)))
        return Unit(frozenset(group), first, tuple(self._kinds[origin] for origin in group))

    def operation(self, origin: Origin) -> Op:
        return self._ops[origin]

    def owners(self) -> dict[Origin, int]:
        """For each operation, the nearest unit: a rewrite changes what XLA does around it too."""
        neighbors: defaultdict[Origin, list[Origin]] = defaultdict(list)
        for source, user in self._edges:
            neighbors[source].append(user)
            neighbors[user].append(source)
        found = {o: index for index, unit in enumerate(self.units) for o in sorted(unit.origins)}
        pending = deque(found)
        while pending:
            origin = pending.popleft()
            for neighbor in neighbors[origin]:
                if neighbor not in found:
                    found[neighbor] = found[origin]
                    pending.append(neighbor)
        return found

    def _read_dataflow(self, module: Module, origins: Origins) -> _Census:
        """Constants and what is computed from them alone connect nothing, and join no unit."""
        census: _Census = defaultdict(list)
        sources: dict[Value, Origin | None] = {}  # None for an argument of a function
        for op in walk(module.operation):
            kind, origin = _kind(op), origins.of(op)
            census[origin].append(kind)
            is_frame = kind[0] in _FRAME
            read = [x for x in op.operands if x in sources]
            if arguments := block_arguments(op):
                sources.update(dict.fromkeys(arguments, None if is_frame else origin))
            if is_frame or not origin or not (read or len(op.regions)):
                continue
            self._ops.setdefault(origin, op)
            self._kinds.setdefault(origin, kind)
            sources.update(dict.fromkeys(op.results, origin))
            for x in read:
                # A counter or a coefficient may reach arrays that have nothing else in common.
                is_link = not _is_scalar(x) or all(map(_is_scalar, op.results))
                if is_link:
                    self._readers[x].append(origin)
                if is_link and (source := sources[x]) is not None:
                    self._edges.append((source, origin))
        return census

    def _group(self, region_of: dict[Origin, int]) -> None:
        """One manual computation may hold regions that share nothing, and those stay apart."""
        edges = [edge for edge in self._edges if all(end in self._leaders for end in edge)]
        # An operation that left no trace, such as a slice, is part of the region that it fed.
        fed = dict(region_of)
        for source, user in reversed(edges):
            if user in fed:
                fed.setdefault(source, fed[user])
        for source, user in edges:
            if source not in region_of or fed.get(user, region_of[source]) == region_of[source]:
                self._join(source, user)
        for readers in self._readers.values():
            first: dict[int, Origin] = {}
            for reader in (each for each in readers if each in fed):
                self._join(first.setdefault(fed[reader], reader), reader)

    def _leader(self, origin: Origin) -> Origin:
        leaders = self._leaders
        while leaders[origin] != origin:
            leaders[origin] = leaders[leaders[origin]]
            origin = leaders[origin]
        return origin

    def _join(self, first: Origin, second: Origin) -> None:
        self._leaders[self._leader(second)] = self._leader(first)


def _read_rewritten(
    module: Module, origins: Origins, before: _Census
) -> tuple[_Census, dict[Origin, int]]:
    """Its operations, and for those in a region that a pass made, the number of that region."""
    census: _Census = defaultdict(list)
    region_of: dict[Origin, int] = {}
    start = end = 0
    for place, op in enumerate(walk(module.operation)):
        origin = origins.of(op)
        if place < end:
            region_of[origin] = start
            continue
        census[origin].append(_kind(op))
        if op.name == _REGION and not any(name == _REGION for name, _ in before[origin]):
            start, end = place, place + len(walk(op))
    return census, region_of


def _kind(op: Op) -> tuple[str, ir.Type | None]:
    results = op.results
    return op.name, results[0].type if len(results) else None


def _are_same(first: Sequence[Hashable], second: Sequence[Hashable]) -> bool:
    return len(first) == len(second) and (first == second or not _has_more(first, second))


def _has_more(first: Sequence[Hashable], second: Sequence[Hashable]) -> bool:
    return bool(Counter(first) - Counter(second))


def _has_arrays(op: Op) -> bool:
    return not all(map(_is_scalar, [*op.operands, *op.results]))


def _is_scalar(value: Value) -> bool:
    return not getattr(value.type, "rank", 0)
